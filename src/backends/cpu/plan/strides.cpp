#include "backends/cpu/plan/strides.hpp"

#include <algorithm>
#include <cstdlib>

#include "core/dtype.hpp"

namespace aneext::backends::cpu {

DType working_type(DType dtype) { return is_float(dtype) ? DType::Float32 : DType::Int32; }

Shape strides_in_order(Dims shape, const AxisOrder& order) {
  if (order.empty()) return dense_strides(shape);
  Shape strides(shape.size());
  std::int64_t stride = 1;
  for (std::size_t place = order.size(); place-- > 0;) {
    strides[order[place]] = stride;
    stride = checked_mul(stride, std::max<std::int64_t>(shape[order[place]], 1));
  }
  return strides;
}

AxisOrder order_in_memory(Dims shape, Dims strides) {
  const auto extent = [&](std::int64_t axis) {
    return shape[axis] == 1 || strides[axis] == 0 ? INT64_MAX : std::abs(strides[axis]);
  };
  AxisOrder order;
  for (std::int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    auto place = order.end();
    while (place != order.begin() && extent(place[-1]) < extent(axis)) --place;
    order.insert(place, axis);
  }
  return order;
}

std::optional<Shape> reshaped_strides(Dims shape, Dims strides, Dims new_shape) {
  Shape result(new_shape.size(), 1);
  if (element_count(shape) == 0) return result;
  // From the innermost axis out, new axes are cut from a run of evenly spaced elements.
  std::size_t axis = shape.size();
  std::int64_t run = 1;
  std::int64_t stride = 1;
  for (std::size_t new_axis = new_shape.size(); new_axis-- > 0;) {
    while (run % new_shape[new_axis] != 0) {
      if (axis-- == 0) return std::nullopt;
      if (shape[axis] == 1) continue;
      if (run == 1) stride = strides[axis];
      if (strides[axis] != stride * run) return std::nullopt;
      run *= shape[axis];
    }
    result[new_axis] = stride;
    stride *= new_shape[new_axis];
    run /= new_shape[new_axis];
  }
  return result;
}

Shape broadcast_strides(Dims shape, Dims strides, std::size_t rank) {
  Shape result(rank, 0);
  for (std::size_t back = 1; back <= std::min(shape.size(), rank); ++back) {
    if (shape[shape.size() - back] != 1) result[rank - back] = strides[shape.size() - back];
  }
  return result;
}

Strided advanced(Strided tensor, std::size_t axis, std::int64_t steps) {
  tensor.slot.offset += steps * tensor.strides[axis] * (bit_width(tensor.dtype) / 8);
  return tensor;
}

Conversion conversion_between(Dims shape, const Strided& from, const Strided& to) {
  const auto in_bytes = [](const Strided& tensor) {
    Shape strides = tensor.strides;
    for (std::int64_t& stride : strides) stride *= bit_width(tensor.dtype) / 8;
    return strides;
  };
  return {shape, from.dtype, in_bytes(from), to.dtype, in_bytes(to)};
}

}  // namespace aneext::backends::cpu
