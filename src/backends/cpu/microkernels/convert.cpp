#include "backends/cpu/microkernels/convert.hpp"

#include <type_traits>

#include "backends/cpu/microkernels/vec.hpp"
#include "core/limits.hpp"

namespace aneext::backends::cpu::ANEEXT_ISA {
namespace {

using CopyAxis = Conversion::Axis;

template <bool kHalf>
constexpr std::int64_t kStoredBytes = kHalf ? 2 : 4;

template <bool kHalf>
ANEEXT_INLINE Vec load_stored(const std::byte* from) {
  return kHalf ? from_half(load_as<HalfVec>(from)) : load_as<Vec>(from);
}

template <bool kHalf>
ANEEXT_INLINE void store_stored(std::byte* to, Vec v) {
  if constexpr (kHalf) {
    const HalfVec half = to_half(v);
    __builtin_memcpy(to, &half, sizeof half);
  } else {
    __builtin_memcpy(to, &v, sizeof v);
  }
}

template <Overflow kOverflow>
ANEEXT_INLINE Vec saturated_if_mask(Vec v) {
  if (kOverflow != Overflow::RaiseAbove) return v;
  const Vec level = select(v < limits::kAbsorbingMask, splat(limits::kAbsorbingHalf),
                           splat(limits::kLowestHalfMask));
  return select((v < limits::kLowestHalfMask) & (v > -__builtin_inff()), level, v);
}

template <bool kFromHalf, bool kToHalf, Overflow kOverflow = Overflow::ToInfinity>
ANEEXT_INLINE Vec convert_one(const std::byte* from, std::byte* to) {
  std::byte lanes[sizeof(Vec)] = {};
  __builtin_memcpy(lanes, from, kStoredBytes<kFromHalf>);
  const Vec v = load_stored<kFromHalf>(lanes);
  store_stored<kToHalf>(lanes, saturated_if_mask<kOverflow>(v));
  __builtin_memcpy(to, lanes, kStoredBytes<kToHalf>);
  return v;
}

template <bool kFromHalf, bool kToHalf, Overflow kOverflow = Overflow::ToInfinity>
bool convert_straight(const std::byte* from, std::byte* to, const CopyAxis& row_axis,
                      const CopyAxis& column_axis) {
  constexpr std::int64_t kFrom = kStoredBytes<kFromHalf>;
  constexpr std::int64_t kTo = kStoredBytes<kToHalf>;
  const CopyAxis rows = row_axis;
  const std::int64_t count = column_axis.size;
  IVec overflowed = {};
  const auto check = [&](Vec v) {
    if (kOverflow == Overflow::Raise) v = abs(v);
    if (kOverflow != Overflow::ToInfinity) overflowed |= (v >= 65520.0F) & (v < __builtin_inff());
  };
  for (std::int64_t row = 0; row < rows.size; ++row) {
    const std::byte* const x = from + row * rows.from;
    std::byte* const y = to + row * rows.to;
    if (kFromHalf == kToHalf && (kFromHalf || count > 128)) {
      __builtin_memcpy(y, x, static_cast<std::size_t>(count * kTo));
    } else if (count < kLanes) {
      for (std::int64_t i = 0; i < count; ++i) {
        check(convert_one<kFromHalf, kToHalf, kOverflow>(x + i * kFrom, y + i * kTo));
      }
    } else {
      for (std::int64_t next = 0; next < count; next += kLanes) {
        // The last vector overlaps the one before it.
        const std::int64_t i = lesser(next, count - kLanes);
        const Vec v = load_stored<kFromHalf>(x + i * kFrom);
        check(v);
        store_stored<kToHalf>(y + i * kTo, saturated_if_mask<kOverflow>(v));
      }
    }
  }
  return !any(overflowed);
}

template <bool kFromHalf, bool kToHalf>
bool convert_transposed(const std::byte* from, std::byte* to, const CopyAxis& row_axis,
                        const CopyAxis& column_axis) {
  constexpr std::int64_t kFrom = kStoredBytes<kFromHalf>;
  constexpr std::int64_t kTo = kStoredBytes<kToHalf>;
  constexpr std::int64_t kBand = 32;
  const CopyAxis rows = row_axis;
  const CopyAxis columns = column_axis;
  if (rows.size < kLanes || columns.size < kLanes) {
    for (std::int64_t band = 0; band < columns.size; band += 256) {
      const std::int64_t end = lesser(band + 256, columns.size);
      for (std::int64_t row = 0; row < rows.size; ++row) {
        for (std::int64_t i = band; i < end; ++i) {
          convert_one<kFromHalf, kToHalf>(from + row * kFrom + i * columns.from,
                                          to + row * rows.to + i * kTo);
        }
      }
    }
    return true;
  }
  // Bands of columns keep the source's cache lines in use until they are finished.
  for (std::int64_t band = 0; band < columns.size; band += kBand) {
    const std::int64_t end = lesser(band + kBand, columns.size);
    for (std::int64_t next_row = 0; next_row < rows.size; next_row += kLanes) {
      const std::int64_t row = lesser(next_row, rows.size - kLanes);
      for (std::int64_t next = band; next < end; next += kLanes) {
        const std::int64_t column = lesser(next, columns.size - kLanes);
        Vec square[kLanes];
        ANEEXT_UNROLL for (int i = 0; i < kLanes; ++i) {
          square[i] = load_stored<kFromHalf>(from + row * kFrom + (column + i) * columns.from);
        }
        transpose(square);
        ANEEXT_UNROLL for (int i = 0; i < kLanes; ++i) {
          store_stored<kToHalf>(to + (row + i) * rows.to + column * kTo, square[i]);
        }
      }
    }
  }
  return true;
}

template <class T>
struct LanesOf {
  using Type [[gnu::vector_size(sizeof(T) * kLanes)]] = T;
};

/// With `kBool`, the type of one byte holds booleans.
template <class From, class To, bool kBool = false>
bool convert_numbers(const std::byte* from, std::byte* to, const CopyAxis& rows,
                     const CopyAxis& columns) {
  using Source = typename LanesOf<From>::Type;
  using Target = typename LanesOf<To>::Type;
  const std::int64_t count = columns.size;
  if (count < kLanes) return false;
  Source lost = {};
  IVec infinite = {};
  for (std::int64_t row = 0; row < rows.size; ++row) {
    const std::byte* const source = from + row * rows.from;
    std::byte* const target = to + row * rows.to;
    for (std::int64_t next = 0; next < count; next += kLanes) {
      const auto i = static_cast<std::size_t>(lesser(next, count - kLanes));
      Source x;
      __builtin_memcpy(&x, source + i * sizeof(From), sizeof x);
      Target y = __builtin_convertvector(x, Target);
      if constexpr (kBool) y = reinterpret_cast<Target>((y != 0) & 1);
      if constexpr (sizeof(To) < sizeof(From) && std::is_floating_point_v<To>) {
        infinite |= abs(y) == __builtin_inff();
      } else if constexpr (sizeof(To) < sizeof(From)) {
        lost |= x ^ __builtin_convertvector(y, Source);
      }
      __builtin_memcpy(target + i * sizeof(To), &y, sizeof y);
    }
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    if (lost[lane] != 0) return false;
  }
  return !any(infinite);
}

Conversion::Plane find_number_plane(DType from, DType to) {
  using enum DType;
  if (from == Float64 && to == Float32) return convert_numbers<double, float>;
  if (from == UInt8 && to == Float32) return convert_numbers<std::uint8_t, float>;
  if (from == Int16 && to == Float32) return convert_numbers<std::int16_t, float>;
  if (to == Int32) {
    if (from == Int64) return convert_numbers<std::int64_t, std::int32_t>;
    if (from == Bool) return convert_numbers<std::uint8_t, std::int32_t, true>;
    if (from == UInt8) return convert_numbers<std::uint8_t, std::int32_t>;
    if (from == Int8) return convert_numbers<std::int8_t, std::int32_t>;
  } else if (from == Int32) {
    if (to == Bool) return convert_numbers<std::int32_t, std::uint8_t, true>;
    if (to == UInt8) return convert_numbers<std::int32_t, std::uint8_t>;
    if (to == Int8) return convert_numbers<std::int32_t, std::int8_t>;
  }
  return nullptr;
}

// A last bit that is set takes a tie outward, and moves nothing else.
ANEEXT_INLINE Vec round_ties_away(Vec v) {
  return from_half(to_half(from_bits(as_bits(v) | ((abs(v) < __builtin_inff()) & 1))));
}

void round_all_to_half(float* data, std::int64_t count) {
  std::int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) store(data + i, round_ties_away(load(data + i)));
  if (i < count) store(data + i, round_ties_away(load(data + i, count - i)), count - i);
}

}  // namespace

const ConvertKernels convert_kernels_table = {
    {{convert_straight<false, false>, convert_straight<false, true>},
     {convert_straight<true, false>, convert_straight<true, true>}},
    {{convert_transposed<false, false>, convert_transposed<false, true>},
     {convert_transposed<true, false>, convert_transposed<true, true>}},
    {convert_straight<false, true, Overflow::Raise>,
     convert_straight<false, true, Overflow::RaiseAbove>},
    find_number_plane,
    round_all_to_half};

}  // namespace aneext::backends::cpu::ANEEXT_ISA
