#include "mil/rearrange.hpp"

#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>

#include "core/dtype.hpp"
#include "core/shape.hpp"
#include "core/text.hpp"

namespace aneext::mil {
namespace {

// The last two axes go tile by tile, so that a transposed source is read from the cache.
template <std::size_t Size>
void copy_elements(const std::byte* from, Dims shape, Dims strides, std::byte* to) {
  constexpr auto kSize = static_cast<std::int64_t>(Size);
  constexpr std::int64_t kTile = 32;
  if (shape.size() > 2) {
    const std::int64_t step = element_count(shape.subspan(1)) * kSize;
    for (std::int64_t i = 0; i < shape[0]; ++i) {
      copy_elements<Size>(from + i * strides[0] * kSize, shape.subspan(1), strides.subspan(1),
                          to + i * step);
    }
    return;
  }
  const std::int64_t rows = shape[0];
  const std::int64_t columns = shape[1];
  const std::int64_t row_step = strides[0] * kSize;
  const std::int64_t column_step = strides[1] * kSize;
  for (std::int64_t top = 0; top < rows; top += kTile) {
    for (std::int64_t left = 0; left < columns; left += kTile) {
      const std::int64_t width = std::min(kTile, columns - left);
      for (std::int64_t row = top; row < std::min(top + kTile, rows); ++row) {
        const std::byte* source = from + row * row_step + left * column_step;
        std::byte* target = to + (row * columns + left) * kSize;
        for (std::int64_t i = 0; i < width; ++i) {
          std::memcpy(target + i * kSize, source + i * column_step, Size);
        }
      }
    }
  }
}

// The elements of `constant` from `offset` on, `strides` apart.
ConstantPtr gathered(const ConstantPtr& constant, const Shape& shape, const Shape& strides,
                     std::int64_t offset) {
  const DType dtype = constant->type.dtype;
  if (!constant->has_data()) return without_data(dtype, shape);
  if (bit_width(dtype) < 8) {
    const auto bytes = make_constant(DType::Int8, constant->type.shape, constant->integers());
    return make_constant(dtype, shape, gathered(bytes, shape, strides, offset)->integers());
  }
  Shape lengths;
  Shape steps;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    lengths.push_back(shape[axis]);
    steps.push_back(strides[axis]);
  }
  const std::size_t start = static_cast<std::size_t>(offset) * item_size(dtype);
  if (steps == dense_strides(lengths)) {
    return make_constant(dtype, shape, constant->data.slice(start, byte_size(dtype, shape)));
  }
  if (lengths.size() == 1) {
    lengths.insert(lengths.begin(), 1);
    steps.insert(steps.begin(), 0);
  }
  const std::size_t size = byte_size(dtype, shape);
  const std::shared_ptr<std::byte[]> result(new std::byte[size]);
  const std::size_t item = item_size(dtype);
  (item == 1   ? copy_elements<1>
   : item == 2 ? copy_elements<2>
   : item == 4 ? copy_elements<4>
               : copy_elements<8>)(constant->data.data() + start, lengths, steps, result.get());
  return make_constant(dtype, shape, Bytes(result.get(), size, result));
}

}  // namespace

ConstantPtr without_data(DType dtype, Shape shape) {
  Constant constant{{dtype, std::move(shape)}};
  constant.blob = BlobRef{cat(kModelPath, "weights/unread.bin"), 64};
  return std::make_shared<const Constant>(std::move(constant));
}

bool is_all_zero(const Constant& constant) {
  if (!constant.has_data()) return false;
  for (std::int64_t i = 0, count = constant.count(); i < count; ++i) {
    if (constant.number(i) != 0) return false;
  }
  return true;
}

ConstantPtr reshaped(const ConstantPtr& constant, Shape shape) {
  if (constant->type.shape == shape) return constant;
  Constant result = *constant;
  result.type.shape = std::move(shape);
  return std::make_shared<const Constant>(std::move(result));
}

ConstantPtr transposed(const ConstantPtr& constant, const std::vector<std::int64_t>& perm) {
  const Shape& from = constant->type.shape;
  const Shape dense = dense_strides(from);
  Shape shape;
  Shape strides;
  for (const std::int64_t axis : perm) {
    shape.push_back(from[normalize_axis(axis, from.size())]);
    strides.push_back(dense[normalize_axis(axis, from.size())]);
  }
  return gathered(constant, shape, strides, 0);
}

ConstantPtr sliced(const ConstantPtr& constant, const Shape& begin, const Shape& size) {
  const Shape& shape = constant->type.shape;
  const Shape strides = dense_strides(shape);
  std::int64_t offset = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t first = begin[axis] < 0 ? begin[axis] + shape[axis] : begin[axis];
    offset += std::clamp<std::int64_t>(first, 0, shape[axis] - size[axis]) * strides[axis];
  }
  return gathered(constant, size, strides, offset);
}

ConstantPtr repeated(const ConstantPtr& constant, const Shape& shape) {
  Shape strides = dense_strides(constant->type.shape);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (constant->type.shape[axis] == 1) strides[axis] = 0;
  }
  return gathered(constant, shape, strides, 0);
}

}  // namespace aneext::mil
