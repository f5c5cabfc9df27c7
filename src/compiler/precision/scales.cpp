#include <algorithm>
#include <cmath>

#include "compiler/passes.hpp"
#include "core/dtype.hpp"

namespace aneext::compiler {
namespace {

// A smaller factor could make an operand subnormal, which M1 flushes to zero (R32).
constexpr double kMinHoistedFactor = 1.0 / 64;

// Each product takes one factor, since several could pass that bound together.
ValuePtr hoist_scale(Rewriter& rewriter, const Op& op, ValueSet& rescaled, PassContext& context) {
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
  double hoisted = 1;
  for (const char* name : {"x", "y"}) {
    if (!product.has(name) || product.input(name)->constant) continue;
    const Op* source = rewriter.producer(product.input(name));
    if (source != nullptr && source->is_constexpr()) continue;
    const double factor = std::max(scaled->factor / hoisted, kMinHoistedFactor);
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
  ValueSet rescaled;
  Rewriter::run(block, [&](Rewriter& rewriter, const Op& op) {
    return hoist_scale(rewriter, op, rescaled, context);
  });
}

}  // namespace aneext::compiler
