#include "compiler/precision/scales.hpp"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "compiler/passes.hpp"
#include "compiler/precision/factors.hpp"
#include "compiler/precision/lift.hpp"
#include "compiler/work.hpp"
#include "core/dtype.hpp"
#include "core/half.hpp"

namespace aneext::compiler {
namespace {

// A smaller factor could make an operand subnormal, which M1 flushes to zero (R32).
constexpr double kMinHoistedFactor = 1.0 / 64;

// Taking what is fed to be of size 1, a product with terms and a sum below these sizes has range
// to spare, and is left alone.
constexpr double kOrdinaryTerm = 1.0 / 8;
constexpr double kOrdinaryReach = 128;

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

double terms_of(const Op& product) {
  return static_cast<double>(multiply_adds(product)) /
         static_cast<double>(count_of(product.results[0]));
}

bool has_range_to_spare(const Op& product) {
  double term = 1;
  for (const ValuePtr& factor : factors_of_product(product)) {
    const mil::Constant* constant = factor->constant.get();
    if (constant == nullptr || !constant->has_data()) continue;
    double total = 0;
    for (std::int64_t i = 0; i < constant->count(); ++i) total += std::abs(constant->number(i));
    term *= total / static_cast<double>(constant->count());
  }
  return term <= std::min(kOrdinaryTerm, kOrdinaryReach / terms_of(product));
}

/// The factors that can be scaled without expanding a weight.
std::vector<std::size_t> fed_sides(const UseDef& ir, const Op& product) {
  const Values factors = factors_of_product(product);
  std::vector<std::size_t> sides;
  for (std::size_t side = 0; side < (product.has("y") ? 2U : 1U); ++side) {
    const Op* source = ir.producer(factors[side]);
    if (!factors[side]->constant && (source == nullptr || !source->is_constexpr()))
      sides.push_back(side);
  }
  return sides;
}

/// The sums of a product, times `factor`.
struct Hoisted {
  ValuePtr sums;
  double factor;
};

Hoisted hoist_whole(Rewriter& rewriter, const Op& product, double wanted, DType dtype) {
  Values factors = factors_of_product(product);
  double hoisted = 1;
  for (const std::size_t side : fed_sides(rewriter, product)) {
    const double factor = std::max(wanted / hoisted, kMinHoistedFactor);
    factors[side] = rewriter.scale(factors[side], factor);
    hoisted *= factor;
  }
  return {rewriter.cast(multiply_without_bias(rewriter, product, factors), dtype), hoisted};
}

// A product's error is absolute (R64), so a factor ahead of it costs as much precision as it buys
// range. Each run therefore moves only the power of two that keeps a bound on the sums at 16,384.
Hoisted hoist_as_needed(Rewriter& rewriter, const Op& product, double wanted, DType dtype) {
  const std::vector<std::size_t> sides = fed_sides(rewriter, product);
  Values factors = factors_of_product(product);
  Values octaves;
  for (const std::size_t side : {0U, 1U}) {
    ValuePtr sizes = rewriter.apply("abs", rewriter.cast(factors[side], dtype));
    // The mean of one factor bounds a sum too, and a few outliers hardly raise it.
    if (side == sides[0] && product.kind != "conv") {
      sizes = rewriter.reduce("reduce_mean", sizes,
                              {static_cast<std::int64_t>(summed_axis(product, side))});
    }
    const ValuePtr largest =
        rewriter.reshape(rewriter.reduce("reduce_max", sizes, first_axes(rank_of(sizes))), {});
    octaves.push_back(octaves_of(rewriter, rewriter.clip(largest, 0x1p-14, kHalfMax)));
  }
  ValuePtr room = rewriter.apply("sub", std::log2(16384 / terms_of(product)),
                                 rewriter.add(octaves[0], octaves[1]));
  if (sides.size() == 1) {
    // However large the weights, what is fed must not become subnormal (R32).
    room = rewriter.apply("maximum", room, rewriter.apply("sub", -6, octaves[sides[0]]));
  }
  // One octave more than the factor, since a product has half the range of fp16.
  const double kept = std::max(std::floor(std::log2(wanted)), -13.0);
  const ValuePtr exponent = rewriter.clip(rewriter.apply("floor", room), kept - 1, 0);

  const auto shrink = [&](ValuePtr& factor, const ValuePtr& power) {
    factor = rewriter.mul(factor, rewriter.cast(rewriter.apply("exp2", power), factor->type.dtype));
  };
  ValuePtr rest = exponent;
  if (sides.size() == 2) {
    // The larger factor shrinks first, lest the smaller become subnormal (R32).
    const ValuePtr even = rewriter.apply(
        "floor", rewriter.scale(rewriter.add(exponent, rewriter.sub(octaves[1], octaves[0])), 0.5));
    const ValuePtr share = rewriter.apply("maximum", rewriter.apply("minimum", even, 0), exponent);
    shrink(factors[0], share);
    rest = rewriter.sub(exponent, share);
  }
  shrink(factors[sides.back()], rest);
  ValuePtr sums = rewriter.cast(multiply_without_bias(rewriter, product, factors), dtype);
  shrink(sums, rewriter.apply("sub", kept, exponent));
  return {sums, std::exp2(kept)};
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

  const Op product = *producer;
  for (const char* name : {"x", "y", "bias"}) {
    if (product.has(name) && !is_float(product.type(name).dtype)) return nullptr;
  }
  if (multiply_adds(product) == 0 || fed_sides(rewriter, product).empty() ||
      weighs_by_long_softmax(rewriter, product)) {
    return nullptr;
  }
  const ValuePtr& result = op.results[0];
  const bool is_score = scores.contains(result.get());
  if (!is_score && has_range_to_spare(product)) return nullptr;

  context.note(op, Rule::ProductRange,
               "the factor moves ahead of the product, which becomes infinite at 32,768");
  const auto [sums, hoisted] = (is_score ? hoist_whole : hoist_as_needed)(
      rewriter, product, scaled->factor, result->type.dtype);
  rescaled.insert(rewriter.uncast(sums).get());
  const ValuePtr whole = rewriter.scale(sums, scaled->factor / hoisted);
  return rewriter.reshape(add_bias_of(rewriter, product, whole, scaled->factor), shape_of(result));
}

}  // namespace

void hoist_scales(mil::Block& block, PassContext& context) {
  const ValueSet scores = find_scores(block);
  ValueSet rescaled;
  Rewriter::run(block, [&](Rewriter& rewriter, const Op& op) {
    return hoist_scale(rewriter, op, scores, rescaled, context);
  });
}

void hoist_scales_of_scores(mil::Block& block, PassContext& context) {
  const ValueSet scores = find_scores(block);
  ValueSet rescaled;
  Rewriter::run(block, [&](Rewriter& rewriter, const Op& op) {
    const bool is_score = !op.results.empty() && scores.contains(op.results[0].get());
    return is_score ? hoist_scale(rewriter, op, scores, rescaled, context) : nullptr;
  });
}

}  // namespace aneext::compiler
