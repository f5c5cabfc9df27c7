#include "core/shape.hpp"

#include <algorithm>
#include <numeric>

#include "core/dtype.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"

namespace aneext {

std::int64_t checked_add(std::int64_t a, std::int64_t b) {
  std::int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) fail("the size ", a, " + ", b, " overflows");
  return sum;
}

std::int64_t checked_mul(std::int64_t a, std::int64_t b) {
  std::int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) fail("the size ", a, " * ", b, " overflows");
  return product;
}

bool is_static(Dims shape) {
  return std::ranges::all_of(shape, [](std::int64_t dim) { return dim >= 0; });
}

std::int64_t element_count(Dims shape) {
  if (!is_static(shape)) return kFreeDim;
  std::int64_t count = 1;
  for (const std::int64_t dim : shape) count = checked_mul(count, dim);
  return count;
}

std::size_t byte_size(DType dtype, Dims shape) {
  if (!is_static(shape)) fail("the shape ", shape, " is not fixed, so it has no size");
  // An empty tensor is held to the limit too, so that its strides cannot overflow.
  std::int64_t bits = std::max(bit_width(dtype), 1);
  for (const std::int64_t dim : shape) {
    if (__builtin_mul_overflow(bits, std::max<std::int64_t>(dim, 1), &bits) ||
        bits > limits::kTensorBytes * 8) {
      fail("a ", dtype, " tensor of shape ", shape, " passes the limit of ",
           limits::kTensorBytes >> 30, " GiB");
    }
  }
  return static_cast<std::size_t>(ceil_div(element_count(shape) * bit_width(dtype), 8));
}

Shape dense_strides(Dims shape, std::int64_t item) {
  Shape strides(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = item;
    item = checked_mul(item, std::max<std::int64_t>(shape[axis], 1));
  }
  return strides;
}

bool same_strides(Dims shape, Dims a, Dims b) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && a[axis] != b[axis]) return false;
  }
  return true;
}

std::size_t normalize_axis(std::int64_t axis, std::size_t rank) {
  const auto count = static_cast<std::int64_t>(rank);
  if (axis < -count || axis >= count) fail("axis ", axis, " is out of range for rank ", rank);
  return static_cast<std::size_t>(axis < 0 ? axis + count : axis);
}

Shape broadcast_shapes(Dims a, Dims b) {
  Shape result(std::max(a.size(), b.size()));
  for (std::size_t back = 1; back <= result.size(); ++back) {
    const std::int64_t x = back <= a.size() ? a[a.size() - back] : 1;
    const std::int64_t y = back <= b.size() ? b[b.size() - back] : 1;
    std::int64_t& dim = result[result.size() - back];
    if (x == 1 || (x == kFreeDim && y != 1)) {
      dim = y;
    } else if (y == 1 || y == kFreeDim || x == y) {
      dim = x;
    } else {
      fail("shapes ", a, " and ", b, " do not broadcast");
    }
  }
  return result;
}

bool shapes_compatible(Dims a, Dims b) {
  return std::ranges::equal(a, b, [](std::int64_t x, std::int64_t y) {
    return x == y || x == kFreeDim || y == kFreeDim;
  });
}

Axes inverse_of(const Axes& perm) {
  Axes result(perm.size());
  for (std::size_t i = 0; i < perm.size(); ++i)
    result[static_cast<std::size_t>(perm[i])] = static_cast<std::int64_t>(i);
  return result;
}

Axes spatial_axes(std::size_t rank) {
  Axes axes = first_axes(rank);
  axes.erase(axes.begin(), axes.begin() + 2);
  return axes;
}

Axes first_axes(std::size_t count) {
  Axes axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Shape with_rank(Shape shape, std::size_t rank) {
  if (shape.size() < rank) shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

Shape with_axis(Shape shape, std::size_t axis, std::int64_t length) {
  shape.insert(shape.begin() + static_cast<std::ptrdiff_t>(axis), length);
  return shape;
}

std::int64_t count_along(Dims shape, const Axes& axes) {
  std::int64_t count = 1;
  for (const std::int64_t axis : axes)
    count = checked_mul(count, shape[static_cast<std::size_t>(axis)]);
  return count;
}

}  // namespace aneext
