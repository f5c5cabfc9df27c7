#include "runtime/views.hpp"

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <functional>
#include <utility>

#include "backends/convert.hpp"
#include "core/dtype.hpp"
#include "core/half.hpp"
#include "core/text.hpp"

namespace aneext::runtime {
namespace {

using backends::Conversion;
using backends::View;

class CopyBinding final : public backends::HostBinding {
 public:
  CopyBinding(View from, View to, std::string what, backends::Overflow overflow)
      : from_(std::move(from)),
        to_(std::move(to)),
        what_(std::move(what)),
        conversion_(from_.layout, to_.layout, overflow) {}

  backends::RunReport run() override {
    try {
      conversion_.run(from_.buffer->data(), to_.buffer->data());
    } catch (const InputError& error) {
      fail<InputError>(what_, ": ", error.what());
    }
    return {};
  }

 private:
  View from_;
  View to_;
  std::string what_;
  Conversion conversion_;
};

std::pair<std::intptr_t, std::intptr_t> address_range(const ArrayRef& array) {
  auto begin = reinterpret_cast<std::intptr_t>(array.data);
  auto end = begin + static_cast<std::intptr_t>(item_size(array.dtype));
  for (std::size_t axis = 0; axis < array.shape.size(); ++axis) {
    if (array.shape[axis] == 0) return {0, 0};
    const std::int64_t reach = (array.shape[axis] - 1) * array.strides[axis];
    (reach < 0 ? begin : end) += reach;
  }
  return {begin, end};
}

void scan_extremes(const backends::Layout& layout, const Shape& corner, const std::byte* data,
                   std::size_t axis, float enough, Extremes& extremes) {
  const bool is_flat =
      layout.shape.empty() || (axis == 0 && layout.is_dense() && corner == layout.shape);
  if (!is_flat && axis + 1 < layout.shape.size()) {
    for (std::int64_t i = 0; i < corner[axis] && extremes.peak() < enough; ++i)
      scan_extremes(layout, corner, data + i * layout.strides[axis], axis + 1, enough, extremes);
    return;
  }
  constexpr std::int64_t kChunk = 128;
  static constexpr std::int64_t kFloatStride[] = {sizeof(float)};
  const std::int64_t length = is_flat ? element_count(layout.shape) : corner[axis];
  const std::int64_t stride[] = {is_flat ? bit_width(layout.dtype) / 8 : layout.strides[axis]};
  float numbers[kChunk];
  for (std::int64_t first = 0; first < length && extremes.peak() < enough; first += kChunk) {
    const std::int64_t count[] = {std::min(kChunk, length - first)};
    Conversion(count, layout.dtype, stride, DType::Float32, kFloatStride)
        .run(data + first * stride[0], numbers);
    // As integers, which vectorises: floats of one sign are in the order of their bits.
    std::int32_t highest = 0;
    std::uint32_t lowest = 0x80000000U;
    for (std::int64_t i = 0; i < count[0]; ++i) {
      highest = std::max(highest, std::bit_cast<std::int32_t>(numbers[i]));
      lowest = std::max(lowest, std::bit_cast<std::uint32_t>(numbers[i]));
    }
    const auto high = std::bit_cast<float>(highest);
    const auto low = std::bit_cast<float>(lowest);
    extremes.high = std::isnan(high) || std::isnan(low) ? HUGE_VALF : std::max(extremes.high, high);
    extremes.low = std::min(extremes.low, low);
  }
}

}  // namespace

Extremes extremes_of(const View& view, float enough) {
  return extremes_in_corner(view, view.layout.shape, enough);
}

Extremes extremes_in_corner(const View& view, const Shape& corner, float enough) {
  Extremes extremes;
  scan_extremes(view.layout, corner, view.buffer->data(), 0, enough, extremes);
  return extremes;
}

float mean_magnitude(const View& view) {
  const backends::Layout& layout = view.layout;
  const std::int64_t count = element_count(layout.shape);
  const std::int64_t picks = std::min<std::int64_t>(count, 1000);
  double sum = 0;
  for (std::int64_t pick = 0; pick < picks; ++pick) {
    // An even step could land in the same column of every row.
    std::int64_t index = pick * count / picks + pick * 7919 % (count / picks);
    const std::byte* at = view.buffer->data();
    for (std::size_t axis = layout.shape.size(); axis-- > 0; index /= layout.shape[axis])
      at += index % layout.shape[axis] * layout.strides[axis];
    float number = 0;
    if (layout.dtype == DType::Float32) std::memcpy(&number, at, sizeof number);
    if (layout.dtype == DType::Float16) {
      std::uint16_t bits = 0;
      std::memcpy(&bits, at, sizeof bits);
      number = half_to_float(bits);
    }
    if (std::isfinite(number)) sum += std::abs(number);
  }
  return static_cast<float>(sum / static_cast<double>(std::max<std::int64_t>(picks, 1)));
}

ArrayRef array_of(const View& view) {
  return {view.buffer->data(), view.layout.dtype, view.layout.shape, view.layout.strides};
}

Tensor tensor_of(View view) { return Tensor(std::make_shared<const View>(std::move(view))); }

void zero_view(const View& view) {
  const backends::Layout& layout = view.layout;
  if (layout.is_dense()) {
    const std::size_t size = byte_size(layout.dtype, layout.shape);
    if (size > 0) std::memset(view.buffer->data(), 0, size);
    return;
  }
  static constexpr std::array<std::int64_t, limits::kRank> kZeros{};
  Conversion(layout.shape, layout.dtype, Dims(kZeros).first(layout.shape.size()), layout.dtype,
             layout.strides)
      .run(kZeros.data(), view.buffer->data());
}

void write_view(const ArrayRef& from, const View& to, const char* role, const std::string& name) {
  try {
    Conversion(to.layout.shape, from.dtype, from.strides, to.layout.dtype, to.layout.strides,
               backends::Overflow::Raise)
        .run(from.data, to.buffer->data());
  } catch (const InputError& error) {
    fail<InputError>(role, " ", quote(name), ": ", error.what());
  }
}

void write_padded(const ArrayRef& from, const View& to, const std::string& name) {
  zero_view(to);
  View corner = to;
  corner.layout.shape.assign(from.shape.begin(), from.shape.end());
  write_view(from, corner, "input", name);
}

bool fits_inside(Dims inner, Dims outer) {
  return std::ranges::equal(inner, outer, std::less_equal());
}

View dense_copy(const ArrayRef& from, DType dtype, const char* role, const std::string& name) {
  View view = allocate_view(backends::Layout::dense(dtype, {from.shape.begin(), from.shape.end()}));
  write_view(from, view, role, name);
  return view;
}

bool ranges_overlap(const ArrayRef& a, const ArrayRef& b) {
  const auto first = address_range(a);
  const auto second = address_range(b);
  return first.first < second.second && second.first < first.second;
}

std::unique_ptr<backends::Binding> bind_copy(View from, View to, std::string what, bool is_mask) {
  const auto overflow = is_mask ? backends::Overflow::RaiseAbove : backends::Overflow::Raise;
  return std::make_unique<CopyBinding>(std::move(from), std::move(to), std::move(what), overflow);
}

mil::ConstantPtr copied(const backends::View& view) {
  return constant_of(dense_copy(array_of(view), view.layout.dtype, "tensor", ""));
}

}  // namespace aneext::runtime
