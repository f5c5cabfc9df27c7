#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "aneext/dtype.hpp"

namespace aneext {

using Dims = std::span<const std::int64_t>;
using Axes = std::vector<std::int64_t>;

/// These throw `CompileError` on overflow.
std::int64_t checked_add(std::int64_t a, std::int64_t b);
std::int64_t checked_mul(std::int64_t a, std::int64_t b);

constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t step) {
  return ceil_div(a, step) * step;
}

bool is_static(Dims shape);

/// The product of the dimensions, or `kFreeDim` if one is free. Throws on overflow.
std::int64_t element_count(Dims shape);

/// Bytes of a dense tensor of a static shape, sub-byte types packed. Throws past the size limit.
std::size_t byte_size(DType dtype, Dims shape);

/// Row-major strides, in units of `item`.
Shape dense_strides(Dims shape, std::int64_t item = 1);

/// Whether two sets of strides reach the same elements. Those of axes of size 1 do not matter.
bool same_strides(Dims shape, Dims a, Dims b);

/// Maps an axis in [-rank, rank) to [0, rank). Throws `CompileError` for any other.
std::size_t normalize_axis(std::int64_t axis, std::size_t rank);

/// NumPy's broadcast of two shapes, which may have free dimensions. Throws `CompileError`.
Shape broadcast_shapes(Dims a, Dims b);

/// Whether the ranks agree, and so do the dimensions that both shapes fix.
bool shapes_compatible(Dims a, Dims b);

/// 0, 1, ..., `count` - 1.
Axes first_axes(std::size_t count);

/// The permutation that undoes `perm`, in which no axis is negative.
Axes inverse_of(const Axes& perm);

/// The axes after the batch and the channels.
Axes spatial_axes(std::size_t rank);

/// `shape` with ones in front, up to `rank`.
Shape with_rank(Shape shape, std::size_t rank);

/// `shape` with a new axis of `length`, which becomes axis `axis`.
Shape with_axis(Shape shape, std::size_t axis, std::int64_t length);

/// The product of the lengths of `axes`, none of which is negative.
std::int64_t count_along(Dims shape, const Axes& axes);

}  // namespace aneext
