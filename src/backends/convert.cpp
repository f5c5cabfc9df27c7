#include "backends/convert.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#include "backends/cpu/microkernels/convert.hpp"
#include "core/dtype.hpp"
#include "core/half.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"

namespace aneext::backends {
namespace {

struct HalfBits {
  std::uint16_t bits;
};
struct BoolByte {
  std::uint8_t byte;
};

template <class Visit>
void visit_element_type(DType dtype, const Visit& visit) {
  switch (dtype) {
    case DType::Bool:
      return visit(BoolByte{});
    case DType::Int8:
      return visit(std::int8_t{});
    case DType::UInt8:
      return visit(std::uint8_t{});
    case DType::Int16:
      return visit(std::int16_t{});
    case DType::UInt16:
      return visit(std::uint16_t{});
    case DType::Int32:
      return visit(std::int32_t{});
    case DType::UInt32:
      return visit(std::uint32_t{});
    case DType::Int64:
      return visit(std::int64_t{});
    case DType::UInt64:
      return visit(std::uint64_t{});
    case DType::Float16:
      return visit(HalfBits{});
    case DType::Float32:
      return visit(float{});
    default:
      return visit(double{});
  }
}

template <class Wide, class T>
Wide widen_element(T value) {
  if constexpr (std::is_same_v<T, HalfBits>) {
    return static_cast<Wide>(half_to_float(value.bits));
  } else if constexpr (std::is_same_v<T, BoolByte>) {
    return value.byte != 0;
  } else {
    return static_cast<Wide>(value);
  }
}

/// False if `T` cannot hold the value.
template <class T, class Wide>
bool narrow_element(Wide value, T& result, Overflow overflow) {
  const auto tolerated = [&] {
    const auto number = static_cast<double>(value);
    return overflow == Overflow::ToInfinity || std::isinf(number) ||
           (overflow == Overflow::RaiseAbove && number < 0);
  };
  if constexpr (std::is_same_v<T, HalfBits>) {
    const auto number = static_cast<double>(value);
    result.bits = double_to_half(overflow == Overflow::RaiseAbove ? saturate_mask(number) : number);
    return (result.bits & 0x7fffU) != 0x7c00U || tolerated();
  } else if constexpr (std::is_same_v<T, BoolByte>) {
    result.byte = value != 0;
    return value == 0 || value == 1;
  } else if constexpr (std::is_floating_point_v<T>) {
    result = static_cast<T>(value);
    return !std::isinf(result) || tolerated();
  } else if constexpr (std::is_floating_point_v<Wide>) {
    // The upper bound is a power of two, which a double holds exactly.
    constexpr auto kHalfRange = static_cast<double>((std::numeric_limits<T>::max() >> 1) + 1);
    if (!(value >= static_cast<double>(std::numeric_limits<T>::min()) && value < 2 * kHalfRange)) {
      return false;
    }
    result = static_cast<T>(value);
    return static_cast<double>(result) == value;
  } else {
    result = static_cast<T>(value);
    return std::in_range<T>(value);
  }
}

/// Goes through `Wide`, which holds every value of the source, so that the code grows with the
/// number of types and not with its square.
template <class Wide>
void convert_row(DType from_type, const std::byte* from, DType to_type, std::byte* to,
                 const Conversion::Axis& axis, Overflow overflow) {
  constexpr std::int64_t kChunk = 128;
  Wide wide[kChunk];
  for (std::int64_t first = 0; first < axis.size; first += kChunk) {
    const std::int64_t count = std::min(kChunk, axis.size - first);
    visit_element_type(from_type, [&](auto element) {
      for (std::int64_t i = 0; i < count; ++i) {
        std::memcpy(&element, from + (first + i) * axis.from, sizeof element);
        wide[i] = widen_element<Wide>(element);
      }
    });
    visit_element_type(to_type, [&](auto element) {
      for (std::int64_t i = 0; i < count; ++i) {
        if (!narrow_element(wide[i], element, overflow)) {
          fail<InputError>("the value ", wide[i], " does not fit ", to_type);
        }
        std::memcpy(to + (first + i) * axis.to, &element, sizeof element);
      }
    });
  }
}

template <std::size_t kBytes>
bool copy_elements(const std::byte* from, std::byte* to, const Conversion::Axis& rows,
                   const Conversion::Axis& column_axis) {
  const Conversion::Axis columns = column_axis;
  for (std::int64_t row = 0; row < rows.size; ++row) {
    const std::byte* const x = from + row * rows.from;
    std::byte* const y = to + row * rows.to;
    if (columns.from == kBytes && columns.to == kBytes) {
      std::memcpy(y, x, static_cast<std::size_t>(columns.size) * kBytes);
      continue;
    }
    for (std::int64_t i = 0; i < columns.size; ++i) {
      std::memcpy(y + i * columns.to, x + i * columns.from, kBytes);
    }
  }
  return true;
}

Dims common_shape(const Layout& from, const Layout& to) {
  if (from.shape != to.shape) {
    fail<InputError>("cannot copy the shape ", from.shape, " to the shape ", to.shape);
  }
  return from.shape;
}

}  // namespace

Conversion::Conversion(const Layout& from, const Layout& to, Overflow overflow)
    : Conversion(common_shape(from, to), from.dtype, from.strides, to.dtype, to.strides, overflow) {
}

Conversion::Conversion(Dims shape, DType from, Dims from_strides, DType to, Dims to_strides,
                       Overflow overflow)
    : from_(from), to_(to), overflow_(overflow) {
  if (from > DType::Float64 || to > DType::Float64) {
    fail<InputError>("cannot convert ", from, " to ", to);
  }
  if (shape.size() > kMaxAxes) {
    fail<InputError>("rank ", shape.size(), " passes the limit of ", limits::kRank);
  }
  // The axes go in the target's order, so that writes are sequential.
  std::size_t count = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    if (shape[axis] == 0) {
      axes_[0] = {0, 0, 0};
      rank_ = 1;
      return;
    }
    std::size_t place = count++;
    for (; place > 0 && std::abs(axes_[place - 1].to) < std::abs(to_strides[axis]); --place) {
      axes_[place] = axes_[place - 1];
    }
    axes_[place] = {shape[axis], from_strides[axis], to_strides[axis]};
  }
  for (std::size_t next = 0; next < count; ++next) {
    const Axis axis = axes_[next];
    if (rank_ > 0 && axes_[rank_ - 1].from == axis.from * axis.size &&
        axes_[rank_ - 1].to == axis.to * axis.size) {
      axes_[rank_ - 1] = {axes_[rank_ - 1].size * axis.size, axis.from, axis.to};
    } else {
      axes_[rank_++] = axis;
    }
  }
  if (rank_ == 0) axes_[rank_++] = {1, bit_width(from) / 8, bit_width(to) / 8};
  choose_plane();
}

void Conversion::choose_plane() {
  const std::int64_t from_item = bit_width(from_) / 8;
  const std::int64_t to_item = bit_width(to_) / 8;
  const bool from_half = from_ == DType::Float16;
  const bool to_half = to_ == DType::Float16;
  const bool floats = (from_half || from_ == DType::Float32) && (to_half || to_ == DType::Float32);
  if ((floats || (from_ == to_ && from_item == 4)) && axes_[rank_ - 1].to == to_item) {
    const cpu::ConvertKernels& kernels = cpu::convert_kernels();
    const bool checked = !from_half && to_half && overflow_ != Overflow::ToInfinity;
    if (axes_[rank_ - 1].from == from_item) {
      plane_ = checked ? kernels.checked_narrow[overflow_ == Overflow::RaiseAbove]
                       : kernels.straight[from_half][to_half];
      return;
    }
    for (std::size_t axis = 0; axis + 1 < rank_ && !checked; ++axis) {
      if (axes_[axis].from != from_item) continue;
      std::rotate(&axes_[axis], &axes_[axis + 1], &axes_[rank_ - 1]);
      plane_ = kernels.transposed[from_half][to_half];
      return;
    }
  }
  if (from_ != to_) {
    const bool adjacent = axes_[rank_ - 1].from == from_item && axes_[rank_ - 1].to == to_item;
    if (adjacent) plane_ = cpu::convert_kernels().find_plane(from_, to_);
    return;
  }
  plane_ = from_item == 1   ? copy_elements<1>
           : from_item == 2 ? copy_elements<2>
           : from_item == 4 ? copy_elements<4>
                            : copy_elements<8>;
}

void Conversion::run(const void* from, void* to) const { run_parts(from, to, 0, parts()); }

void Conversion::run_parts(const void* from, void* to, std::int64_t begin, std::int64_t end) const {
  if (begin >= end) return;
  run_axis(0, end - begin, static_cast<const std::byte*>(from) + begin * axes_[0].from,
           static_cast<std::byte*>(to) + begin * axes_[0].to);
}

void Conversion::run_axis(std::size_t axis, std::int64_t size, const std::byte* from,
                          std::byte* to) const {
  const Axis here = {size, axes_[axis].from, axes_[axis].to};
  if (axis + 1 == rank_) return run_plane(from, to, {1, 0, 0}, here);
  if (axis + 2 == rank_) return run_plane(from, to, here, axes_[axis + 1]);
  for (std::int64_t i = 0; i < size; ++i) {
    run_axis(axis + 1, axes_[axis + 1].size, from + i * here.from, to + i * here.to);
  }
}

void Conversion::run_plane(const std::byte* from, std::byte* to, const Axis& rows,
                           const Axis& columns) const {
  if (plane_ != nullptr && plane_(from, to, rows, columns)) return;
  const auto convert = is_float(from_)          ? convert_row<double>
                       : from_ == DType::UInt64 ? convert_row<std::uint64_t>
                                                : convert_row<std::int64_t>;
  for (std::int64_t row = 0; row < rows.size; ++row) {
    convert(from_, from + row * rows.from, to_, to + row * rows.to, columns, overflow_);
  }
}

}  // namespace aneext::backends
