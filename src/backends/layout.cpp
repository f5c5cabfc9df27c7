#include "backends/layout.hpp"

#include <algorithm>
#include <utility>

#include "core/dtype.hpp"
#include "core/shape.hpp"

namespace aneext::backends {

Layout Layout::dense(DType dtype, Shape shape) {
  const std::size_t size = byte_size(dtype, shape);
  Shape strides = dense_strides(shape, static_cast<std::int64_t>(item_size(dtype)));
  return {dtype, std::move(shape), std::move(strides), size};
}

Layout Layout::padded_rows(DType dtype, Shape shape) {
  constexpr std::int64_t kRowBytes = 64;
  const auto item = static_cast<std::int64_t>(item_size(dtype));
  Shape padded = shape.empty() ? Shape{1} : shape;
  padded.back() = round_up(checked_mul(padded.back(), item), kRowBytes) / item;
  Layout layout = dense(dtype, std::move(padded));
  layout.strides.resize(shape.size());
  layout.shape = std::move(shape);
  return layout;
}

std::size_t Layout::extent() const {
  if (element_count(shape) == 0) return 0;
  auto bytes = static_cast<std::int64_t>(item_size(dtype));
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    bytes = checked_add(bytes, checked_mul(shape[axis] - 1, strides[axis]));
  }
  return static_cast<std::size_t>(bytes);
}

bool Layout::is_dense() const {
  auto expected = static_cast<std::int64_t>(item_size(dtype));
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] > 1 && strides[axis] != expected) return false;
    expected *= std::max<std::int64_t>(shape[axis], 1);
  }
  return true;
}

}  // namespace aneext::backends
