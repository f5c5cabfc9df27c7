// x * cos + concat(-x[..., half:], x[..., :half]) * sin

#include <algorithm>

#include "mil/ops/slice.hpp"
#include "transforms/raise.hpp"

namespace aneext::transforms {
namespace {

// Whether `value` is the first or the second half of the features of `x`.
bool is_half_of(const UseDef& ir, const ValuePtr& value, const ValuePtr& x, bool second) {
  Shape half = shape_of(x);
  half.back() /= 2;
  const Op* op = ir.source(value);
  if (op == nullptr || shape_of(value) != half || !op->has("x") || !ir.same(op->input("x"), x)) {
    return false;
  }
  if (op->kind == "split")
    return ir.uncast(value) == (second ? op->results.back() : op->results[0]);
  if (op->kind != "slice_by_index" && op->kind != "slice_by_size") return false;
  for (const mil::Argument& argument : op->args) {
    if (argument.name != "x" && op->known(argument.name) == nullptr) return false;
  }
  const std::vector<mil::AxisSlice> slices = mil::slice_axes(*op);
  return slices.back().begin == (second ? half.back() : 0) &&
         std::ranges::all_of(slices, [](const mil::AxisSlice& axis) { return axis.stride == 1; });
}

bool is_rotation_of(const UseDef& ir, const ValuePtr& value, const ValuePtr& x) {
  const Op* concat = ir.sole_source(value, "concat");
  if (concat == nullptr || concat->flag("interleave") || concat->inputs("values").size() != 2 ||
      shape_of(value) != shape_of(x)) {
    return false;
  }
  const Values& halves = concat->inputs("values");
  const auto negated = as_scaled(ir.source(halves[0]));
  return negated && negated->factor == -1 && is_half_of(ir, negated->value, x, true) &&
         is_half_of(ir, halves[1], x, false);
}

}  // namespace

ValuePtr raise_rotary_embedding(Rewriter& rewriter, const Op& op) {
  const Shape& shape = shape_of(op.results[0]);
  if (op.kind != "add" || shape.empty() || shape.back() % 2 != 0) return nullptr;
  for (const auto& [first, second] : operand_orders(op)) {
    const Op* kept = rewriter.sole_source(first, "mul");
    const Op* turned = rewriter.sole_source(second, "mul");
    if (kept == nullptr || turned == nullptr) break;
    for (const auto& [x, cos] : operand_orders(*kept)) {
      for (const auto& [rotated, sin] : operand_orders(*turned)) {
        if (shape_of(x) == shape && rank_of(cos) > 0 && shape_of(cos).back() == shape.back() &&
            shape_of(cos) == shape_of(sin) && is_rotation_of(rewriter, rotated, x)) {
          return rewriter.emit("rotary_embedding", {{"x", x}, {"cos", cos}, {"sin", sin}});
        }
      }
    }
  }
  return nullptr;
}

}  // namespace aneext::transforms
