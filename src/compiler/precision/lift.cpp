#include "compiler/precision/lift.hpp"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numbers>
#include <optional>
#include <vector>

#include "compiler/passes.hpp"
#include "compiler/precision/factors.hpp"
#include "compiler/precision/standardize.hpp"
#include "core/dtype.hpp"
#include "mil/ops/axes.hpp"
#include "mil/ops/slice.hpp"

namespace aneext::compiler {
namespace {

constexpr std::int64_t kMaxShortSoftmax = 256;

/// Whether `x` is a softmax, or a part of one, along the axis `from_end` places before its last.
bool sums_to_one(const UseDef& ir, ValuePtr x, std::size_t from_end) {
  while (const Op* op = ir.producer(x)) {
    const Shape& shape = shape_of(x);
    const std::size_t axis = shape.size() - 1 - from_end;
    if (op->kind == "softmax") return mil::axis_of(*op) == axis;
    if (op->kind == "select" && scalar_of(op->input("b")) == 0.0 && op->shape("a") == shape) {
      x = op->input("a");
      continue;
    }
    if (op->kind == "transpose") {
      from_end = shape.size() - 1 - normalize_axis(op->integers("perm")[axis], shape.size());
    } else if (op->kind == "reshape" || op->kind == "expand_dims" || op->kind == "squeeze") {
      const Dims source = op->shape("x");
      const std::int64_t inner = element_count(Dims(shape).last(from_end));
      for (from_end = 0; from_end < source.size(); ++from_end) {
        if (source[source.size() - 1 - from_end] == shape[axis] &&
            element_count(source.last(from_end)) == inner)
          break;
      }
      if (from_end == source.size()) return false;
    } else if (op->kind == "slice_by_index") {
      const std::vector<mil::SliceRule> rules = mil::slice_rules(*op);
      for (std::size_t i = 0; i <= from_end; ++i) from_end += rules[rules.size() - 1 - i].squeeze;
    } else if (op->kind != "slice_by_size" && op->kind != "split" && op->kind != "reverse" &&
               (op->kind != "cast" || !is_float(op->results[0]->type.dtype))) {
      return false;
    }
    x = op->input("x");
  }
  return false;
}

/// Which factor is the weights of a long softmax, and is summed along the axis of that.
std::optional<std::size_t> softmax_side(const UseDef& ir, const Op& op) {
  if (op.kind != "matmul" && op.kind != "linear" && op.kind != "einsum") return std::nullopt;
  const Values factors = factors_of_product(op);
  for (const std::size_t side : {0U, 1U}) {
    const ValuePtr& weights = factors[side];
    const ValuePtr& values = factors[1 - side];
    const std::size_t depth = summed_axis(op, side);
    if (count_of(values) > 0 && is_float(values->type.dtype) &&
        shape_of(weights)[depth] > kMaxShortSoftmax &&
        sums_to_one(ir, weights, rank_of(weights) - 1 - depth)) {
      return side;
    }
  }
  return std::nullopt;
}

/// Powers of two, one the inverse of the other, for the weights and for the result.
struct Lift {
  ValuePtr up;
  ValuePtr down;
};

/// No result passes the largest magnitude of the values `x` along `axes`. So each run finds a lift,
/// from 1/2 to 1,024, that keeps small terms (R64) and yet stays finite (R29).
Lift lift_for(mil::Emitter& emitter, const ValuePtr& x, const Axes& axes) {
  // The exponent is rounded to the nearest, so results stay below 16,384 times the root of 2.
  constexpr double kLevel = 16384;
  const ValuePtr largest =
      emitter.clip(largest_magnitude(emitter, x, axes), kLevel / 1024, kLevel * 2);
  const ValuePtr exponent = emitter.apply(
      "floor", emitter.apply("sub", std::log2(kLevel) + 0.5, octaves_of(emitter, largest)));
  return {emitter.apply("exp2", exponent),
          emitter.apply("exp2", emitter.apply("sub", 0, exponent))};
}

ValuePtr lift_softmax(Rewriter& rewriter, const Op& op, PassContext& context) {
  const std::optional<std::size_t> side = softmax_side(rewriter, op);
  if (!side) return nullptr;
  context.note(op, Rule::FixedPointSums,
               "the weights of a long softmax are scaled up, or their terms would be lost");
  Values factors = factors_of_product(op);
  ValuePtr& weights = factors[*side];
  const ValuePtr& values = factors[1 - *side];
  // Each matrix of values has a lift of its own, unless a vector leaves no axis to tell them by.
  const auto last = static_cast<std::int64_t>(rank_of(values)) - 1;
  const bool has_vector = rank_of(weights) == 1 || last == 0;
  const Axes axes =
      has_vector ? first_axes(rank_of(values)) : Axes{last - (op.kind == "einsum" ? 2 : 1), last};
  const Lift lift = lift_for(rewriter, values, axes);
  const auto times = [&](const ValuePtr& x, const ValuePtr& factor) {
    return rewriter.mul(
        x, rewriter.cast(has_vector ? rewriter.reshape(factor, {}) : factor, x->type.dtype));
  };
  weights = times(weights, lift.up);
  context.fitted.push_back(weights);
  context.fitted.push_back(multiply_without_bias(rewriter, op, factors));
  return add_bias_of(rewriter, op, times(context.fitted.back(), lift.down), 1);
}

}  // namespace

ValuePtr octaves_of(mil::Emitter& emitter, const ValuePtr& x) {
  // The default epsilon is too small for fp16, and the report would say so of the user's op.
  const ValuePtr log = emitter.emit("log", {{"x", x}, {"epsilon", emitter.scalar(x, 0x1p-24)}});
  return emitter.scale(log, std::numbers::log2e);
}

bool weighs_by_long_softmax(const UseDef& ir, const Op& product) {
  return softmax_side(ir, product).has_value();
}

void lift_softmax_weights(mil::Block& block, PassContext& context) {
  Rewriter::run(
      block, [&](Rewriter& rewriter, const Op& op) { return lift_softmax(rewriter, op, context); });
}

}  // namespace aneext::compiler
