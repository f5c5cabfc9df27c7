#include "backends/cpu/kernels/reduction/axis_groups.hpp"

#include <algorithm>

#include "backends/cpu/plan/planner.hpp"
#include "backends/cpu/plan/strides.hpp"

namespace aneext::backends::cpu {
namespace {

AxisOrder order_of_x(OpContext& context) {
  const mil::ValuePtr& x = context.op().input("x");
  return order_in_memory(x->type.shape, context.planner().locate(x).strides);
}

bool is_among(const std::vector<std::size_t>& axes, std::int64_t axis) {
  return std::ranges::find(axes, static_cast<std::size_t>(axis)) != axes.end();
}

}  // namespace

AxisGroups group_as_rows(OpContext& context, const std::vector<std::size_t>& axes) {
  const Shape& shape = context.op().shape("x");
  AxisGroups groups{order_of_x(context)};
  std::erase_if(groups.order, [&](std::int64_t axis) { return is_among(axes, axis); });
  for (const std::int64_t axis : groups.order) groups.outer *= shape[axis];
  for (const std::size_t axis : axes) {
    groups.order.push_back(static_cast<std::int64_t>(axis));
    groups.size *= shape[axis];
  }
  return groups;
}

AxisGroups group_in_place(OpContext& context, const std::vector<std::size_t>& axes) {
  const Shape& shape = context.op().shape("x");
  if (element_count(shape) == 0) return group_as_rows(context, axes);
  AxisGroups groups{order_of_x(context)};
  for (const std::int64_t axis : groups.order) {
    if (shape[axis] == 1) continue;
    if (!is_among(axes, axis)) {
      (groups.size == 1 ? groups.outer : groups.inner) *= shape[axis];
    } else if (groups.inner == 1) {
      groups.size *= shape[axis];
    } else {
      return group_as_rows(context, axes);
    }
  }
  return groups;
}

}  // namespace aneext::backends::cpu
