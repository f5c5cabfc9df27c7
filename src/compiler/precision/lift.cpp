#include "compiler/precision/lift.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>

#include "compiler/passes.hpp"
#include "core/dtype.hpp"
#include "mil/ops/axes.hpp"

namespace aneext::compiler {
namespace {

constexpr std::int64_t kMinLiftedSoftmax = 256;

/// Whether `x` is a softmax, or has zeros for some of its values, along the axis `from_end` places
/// before its last.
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
    } else if (op->kind != "cast" || !is_float(op->results[0]->type.dtype)) {
      return false;
    }
    x = op->input("x");
  }
  return false;
}

ValuePtr lift_softmax(Rewriter& rewriter, const Op& op, PassContext& context) {
  const bool is_einsum = op.kind == "einsum";
  if (op.kind != "matmul" && !is_einsum) return nullptr;
  Values factors = is_einsum ? op.inputs("values") : Values{op.input("x"), op.input("y")};
  // Counted from the last axis: the one that each operand is summed along, and its other one.
  const std::size_t outer = is_einsum ? 2 : 1;
  const std::size_t depths[2] = {!is_einsum && op.flag("transpose_x") ? outer : 0,
                                 !is_einsum && op.flag("transpose_y") ? 0 : outer};
  for (const std::size_t side : {0, 1}) {
    const ValuePtr weights = factors[side];
    const ValuePtr values = factors[1 - side];
    const Op* source = rewriter.producer(values);
    if (rank_of(weights) < 2 || rank_of(values) < 2 || count_of(values) == 0 || values->constant ||
        (source != nullptr && source->is_constexpr()) || !is_float(values->type.dtype) ||
        weights->type.dtype != values->type.dtype ||
        shape_of(weights)[rank_of(weights) - 1 - depths[side]] < kMinLiftedSoftmax ||
        !sums_to_one(rewriter, weights, depths[side])) {
      continue;
    }
    context.note(op, Rule::FixedPointSums,
                 "the weights of a long softmax are scaled up, or their terms would be lost");
    const auto last = static_cast<std::int64_t>(rank_of(values)) - 1;
    const Lift lift =
        lift_for(rewriter, values, {last - static_cast<std::int64_t>(outer), last}, 1);
    factors[side] = rewriter.mul(weights, lift.up);
    Op product = op;
    product.set(is_einsum ? mil::Argument{"values", factors}
                          : mil::Argument{side == 0 ? "x" : "y", factors[side]});
    return rewriter.mul(rewriter.emit(product.kind, product.args), lift.down);
  }
  return nullptr;
}

}  // namespace

Lift lift_for(mil::Emitter& emitter, const ValuePtr& x, const Axes& axes, double reach) {
  // The exponent is rounded to the nearest, so results stay below 16,384 times the root of 2.
  const double level = 16384 / std::max(reach, 1.0);
  const ValuePtr largest = emitter.clip(emitter.reduce("reduce_max", emitter.apply("abs", x), axes),
                                        level / 1024, level * 2);
  const ValuePtr octaves = emitter.scale(emitter.apply("log", largest), std::numbers::log2e);
  const ValuePtr exponent =
      emitter.apply("floor", emitter.apply("sub", std::log2(level) + 0.5, octaves));
  return {emitter.apply("exp2", exponent),
          emitter.apply("exp2", emitter.apply("sub", 0, exponent))};
}

void lift_softmax_weights(mil::Block& block, PassContext& context) {
  Rewriter::run(
      block, [&](Rewriter& rewriter, const Op& op) { return lift_softmax(rewriter, op, context); });
}

}  // namespace aneext::compiler
