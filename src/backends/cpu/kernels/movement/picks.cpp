#include "backends/cpu/kernels/movement/picks.hpp"

#include <algorithm>

#include "core/dtype.hpp"
#include "core/shape.hpp"
#include "core/text.hpp"
#include "mil/ops/axes.hpp"

namespace aneext::backends::cpu {

// ios17 added `validate_indices`, and with it made negative indices invalid.
Picks::Picks(const mil::Op& op, std::string_view table)
    : index_type_(op.type("indices").dtype),
      wraps_(!op.has("validate_indices") && is_signed(op.type("indices").dtype)) {
  const Dims x = op.shape(table);
  Dims indices = op.shape("indices");
  auto batch = static_cast<std::size_t>(op.has("batch_dims") ? op.integer("batch_dims") : 0);
  std::size_t axis = batch;
  std::size_t depth = 1;
  if (op.kind.ends_with("_nd")) {
    depth = static_cast<std::size_t>(indices.back());
    indices = indices.first(indices.size() - 1);
  } else {
    axis = mil::axis_of(op, table);
  }
  const Dims indexed = x.subspan(axis, depth);
  sizes_.assign(indexed.begin(), indexed.end());
  run_ = element_count(x.subspan(axis + depth));
  if (op.kind.ends_with("_along_axis")) {
    batch = axis;
    std::swap(run_, columns_);
  }
  per_slab_ = element_count(indices.subspan(batch));
  slab_ = element_count(x.subspan(axis));
  sharing_ = element_count(x.subspan(batch, axis - batch));
  count_ = checked_mul(element_count(x.first(axis)), per_slab_);
}

std::int64_t Picks::checked(std::int32_t index, std::int64_t size) const {
  const std::int64_t position = index < 0 && wraps_ ? index + size : index;
  if (position < 0 || position >= size) {
    fail<InputError>("index ", index_type_.widen(index), " is out of range for an axis of size ",
                     size);
  }
  return position;
}

void Picks::locate(const std::int32_t* indices, std::int64_t first, std::int64_t count,
                   std::int64_t* offsets) const {
  const std::int64_t stride = run_ * columns_;
  for (const std::int64_t end = first + count; first < end;) {
    const std::int64_t slab = first / per_slab_;
    const std::int64_t start = first % per_slab_;
    const std::int64_t length = std::min(end - first, per_slab_ - start);
    const std::int32_t* index =
        indices + (slab / sharing_ * per_slab_ + start) * std::ssize(sizes_);
    std::int64_t column = start % columns_;
    for (std::int64_t i = 0; i < length; ++i) {
      std::int64_t position = 0;
      for (const std::int64_t size : sizes_) position = position * size + checked(*index++, size);
      *offsets++ = slab * slab_ + position * stride + column;
      if (++column == columns_) column = 0;
    }
    first += length;
  }
}

}  // namespace aneext::backends::cpu
