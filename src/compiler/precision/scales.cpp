#include <algorithm>
#include <cmath>

#include "compiler/passes.hpp"
#include "compiler/work.hpp"
#include "core/dtype.hpp"

namespace aneext::compiler {
namespace {

// A smaller factor could make an operand subnormal, which M1 flushes to zero (R32).
constexpr double kMinHoistedFactor = 1.0 / 64;

// A product's error is absolute (R64), so a factor ahead of it costs as much precision as it buys
// range. Taking what is fed to be of size 1, terms shrink to this size, or further until their sum
// is within this reach.
constexpr double kHoistedTerm = 1.0 / 8;
constexpr double kHoistedReach = 128;

/// What a softmax reads, through masks and views. Its result minds no small absolute error there.
ValueSet find_scores(const mil::Block& block) {
  ValueSet scores;
  for (auto op = block.ops.rbegin(); op != block.ops.rend(); ++op) {
    const bool passes_on = has_trait(*op, Trait::MovesData | Trait::WithinData) ||
                           op->kind == "add" || op->kind == "select" || op->kind == "cast";
    if (op->kind != "softmax" &&
        !(passes_on && !op->results.empty() && scores.contains(op->results[0].get())))
      continue;
    for (const ValuePtr& operand : operands_in_role(*op, Role::Data)) scores.insert(operand.get());
  }
  return scores;
}

/// The smallest power of two that may go ahead of `product`.
double affordable_factor(const Op& product) {
  double term = 1;
  for (const char* name : {"x", "y", "weight"}) {
    const mil::Constant* constant = product.known(name);
    if (constant == nullptr || !constant->has_data() || constant->count() == 0) continue;
    double total = 0;
    for (std::int64_t i = 0; i < constant->count(); ++i) total += std::abs(constant->number(i));
    term *= total / static_cast<double>(constant->count());
  }
  const double terms = static_cast<double>(multiply_adds(product)) /
                       static_cast<double>(std::max<std::int64_t>(count_of(product.results[0]), 1));
  return std::exp2(std::floor(std::log2(std::min(kHoistedTerm, kHoistedReach / terms) / term)));
}

// Each product takes one factor, since several could pass those bounds together.
ValuePtr hoist_scale(Rewriter& rewriter, const Op& op, const ValueSet& scores, ValueSet& rescaled,
                     PassContext& context) {
  const auto scaled = as_scaled(&op);
  if (!scaled || !(scaled->factor > 0 && scaled->factor < 1)) return nullptr;
  const Op* producer = rewriter.sole_source(scaled->value);
  if (producer == nullptr || rescaled.contains(producer->results[0].get()) ||
      (producer->kind != "matmul" && producer->kind != "linear" && producer->kind != "conv")) {
    return nullptr;
  }

  Op product = *producer;
  for (const char* name : {"x", "y", "bias"}) {
    if (product.has(name) && !is_float(product.type(name).dtype)) return nullptr;
  }
  const double wanted = scores.contains(op.results[0].get())
                            ? scaled->factor
                            : std::max(scaled->factor, affordable_factor(product));
  if (!(wanted < 1)) return nullptr;
  double hoisted = 1;
  for (const char* name : {"x", "y"}) {
    if (!product.has(name) || product.input(name)->constant) continue;
    const Op* source = rewriter.producer(product.input(name));
    if (source != nullptr && source->is_constexpr()) continue;
    const double factor = std::max(wanted / hoisted, kMinHoistedFactor);
    product.set({name, rewriter.scale(product.input(name), factor)});
    hoisted *= factor;
  }
  if (hoisted == 1) return nullptr;
  if (product.has("bias")) product.set({"bias", rewriter.scale(product.input("bias"), hoisted)});

  context.note(op, Rule::ProductRange,
               "the factor moves ahead of the product, which becomes infinite at 32,768");
  const ValuePtr& result = op.results[0];
  const ValuePtr smaller = rewriter.emit(product.kind, product.args);
  rescaled.insert(smaller.get());
  const ValuePtr moved = rewriter.cast(smaller, result->type.dtype);
  return rewriter.reshape(rewriter.scale(moved, scaled->factor / hoisted), shape_of(result));
}

}  // namespace

void hoist_scales(mil::Block& block, PassContext& context) {
  const ValueSet scores = find_scores(block);
  ValueSet rescaled;
  Rewriter::run(block, [&](Rewriter& rewriter, const Op& op) {
    return hoist_scale(rewriter, op, scores, rescaled, context);
  });
}

}  // namespace aneext::compiler
