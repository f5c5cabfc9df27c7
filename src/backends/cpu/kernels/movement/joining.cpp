// Ops that assemble their result from copies.

#include <algorithm>
#include <utility>

#include "backends/cpu/kernels/registry.hpp"
#include "backends/cpu/plan/planner.hpp"
#include "backends/cpu/plan/strides.hpp"
#include "mil/ops/axes.hpp"

namespace aneext::backends::cpu {
namespace {

/// The order in which `part` lies, if it says enough about a result of `shape`; else row-major.
AxisOrder order_like(Planner& planner, const mil::ValuePtr& part, const Shape& shape) {
  const Shape& own = part->type.shape;
  const Shape strides = planner.locate(part).strides;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && (own[axis] <= 1 || strides[axis] == 0)) return {};
  }
  return order_in_memory(own, strides);
}

void stack_values(OpContext& context, std::size_t axis) {
  Planner& planner = context.planner();
  const Strided result = planner.result(context.op().results[0]);
  std::int64_t position = 0;
  for (const mil::ValuePtr& value : context.op().inputs("values")) {
    Strided to = advanced(result, axis, position++);
    to.strides.erase(to.strides.begin() + static_cast<std::ptrdiff_t>(axis));
    planner.copy(value->type.shape, planner.locate(value), to);
  }
}

void plan_stack(OpContext& context) {
  stack_values(context,
               normalize_axis(context.op().integer("axis"), context.output_shape().size()));
}

void plan_concat(OpContext& context) {
  Planner& planner = context.planner();
  const mil::Op& op = context.op();
  const std::vector<mil::ValuePtr>& values = op.inputs("values");
  if (values[0]->type.rank() == 0) return stack_values(context, 0);
  const Shape& shape = context.output_shape();
  const std::size_t axis = normalize_axis(op.integer("axis"), shape.size());
  const mil::ValuePtr& largest = *std::ranges::max_element(
      values,
      [&](const auto& a, const auto& b) { return a->type.shape[axis] < b->type.shape[axis]; });
  if (largest->type.shape == shape) return context.alias(0, largest);

  const bool interleave = op.flag("interleave");
  const AxisOrder order = order_like(planner, largest, shape);
  // A cache that goes in and out through ports is copied once.
  const Strided result = planner.result_as_output(op.results[0], order);
  std::int64_t position = 0;
  for (const mil::ValuePtr& value : values) {
    Strided to = advanced(result, axis, position);
    if (interleave) to.strides[axis] *= std::ssize(values);
    planner.copy(value->type.shape, planner.locate(value), to);
    position += interleave ? 1 : value->type.shape[axis];
  }
}

void plan_pad(OpContext& context) {
  Planner& planner = context.planner();
  const mil::Op& op = context.op();
  const mil::ValuePtr& x = op.input("x");
  const Shape& padded = context.output_shape();
  if (padded == x->type.shape) return context.alias(0, x);
  const Shape amounts = mil::pad_amounts(op);
  const std::string& mode = op.text("mode");

  // The filled box starts as the operand, and grows along one axis at a time.
  Shape filled = x->type.shape;
  Strided box = planner.result(op.results[0], order_like(planner, x, padded));
  for (std::size_t axis = 0; axis < padded.size(); ++axis) {
    box = advanced(std::move(box), axis, amounts[2 * axis]);
  }
  planner.copy(filled, planner.locate(x), box);
  for (std::size_t axis = padded.size(); axis-- > 0;) {
    const std::int64_t before = amounts[2 * axis];
    const std::int64_t size = filled[axis];
    const auto fill = [&](std::int64_t first, std::int64_t count, std::int64_t edge) {
      if (count == 0) return;
      Strided from;
      if (mode == "constant") {
        from = planner.dense(op.input("constant_val"));
        from.strides.assign(padded.size(), 0);
      } else {
        from = advanced(box, axis, mode == "reflect" ? 2 * edge - first : edge);
        from.strides[axis] *= mode == "reflect" ? -1 : 0;
      }
      filled[axis] = count;
      planner.copy(filled, from, advanced(box, axis, first));
    };
    fill(-before, before, 0);
    fill(size, amounts[2 * axis + 1], size - 1);
    filled[axis] = padded[axis];
    box = advanced(std::move(box), axis, -before);
  }
}

}  // namespace

void add_joining_kernels(KernelTable& table) {
  table["concat"] = plan_concat;
  table["stack"] = plan_stack;
  table["pad"] = plan_pad;
}

}  // namespace aneext::backends::cpu
