#pragma once

#include <cstdint>
#include <optional>

#include "backends/convert.hpp"
#include "backends/cpu/kernel.hpp"
#include "core/shape.hpp"

// The arithmetic of strided views. Strides are in elements.
namespace aneext::backends::cpu {

/// The type in which a run computes values of `dtype`: `Float32` or `Int32`.
DType working_type(DType dtype);

Shape strides_in_order(Dims shape, const AxisOrder& order);

/// Every axis, from the largest stride to the smallest. Repeated axes come first.
AxisOrder order_in_memory(Dims shape, Dims strides);

/// The strides under which the same elements, in row-major order, have another shape, if any.
std::optional<Shape> reshaped_strides(Dims shape, Dims strides, Dims new_shape);

/// The strides of an operand that is broadcast to `rank` axes.
Shape broadcast_strides(Dims shape, Dims strides, std::size_t rank);

/// `tensor`, starting `steps` further along `axis`.
Strided advanced(Strided tensor, std::size_t axis, std::int64_t steps);

Conversion conversion_between(Dims shape, const Strided& from, const Strided& to);

}  // namespace aneext::backends::cpu
