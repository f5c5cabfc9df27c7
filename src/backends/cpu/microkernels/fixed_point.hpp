#pragma once

#include <cstdint>

#include "backends/cpu/microkernels/vec.hpp"

// Sums in fixed point, as `Summation` defines them. A sum is a double that counts units, offset so
// that its last bit is one unit: each addition then rounds its term, and loses nothing else.
namespace aneext::backends::cpu::ANEEXT_ISA {

inline constexpr int kSumLanes = kLanes / 2;
using SumVec = double __attribute__((vector_size(8 * kSumLanes)));
using SumBits = std::int64_t __attribute__((vector_size(8 * kSumLanes)));
using SumFloats = float __attribute__((vector_size(4 * kSumLanes)));

inline constexpr float kSumUnit = 0x1p-16F;
inline constexpr float kSumLimit = 32768;
inline constexpr double kSumOffset = 0x1.8p52;

/// A term that is a hair too large takes a tie away from zero, and no other value across one.
inline constexpr double kHairLarger = 1 + 0x1p-40;

ANEEXT_INLINE SumVec widen(const float* from) {
  return __builtin_convertvector(load_as<SumFloats>(from), SumVec);
}

ANEEXT_INLINE SumVec magnitude_of(SumVec v) {
  return reinterpret_cast<SumVec>(reinterpret_cast<SumBits>(v) & INT64_MAX);
}

/// Two to the exponent of an fp16 value, which for a subnormal one is -14.
ANEEXT_INLINE Vec power_of(Vec x) {
  return max(from_bits(as_bits(x) & 0x7f800000), splat(0x1p-14F));
}

ANEEXT_INLINE SumVec saturated(SumVec sum) {
  const SumVec units = sum - kSumOffset;
  return magnitude_of(units) >= double{kSumLimit / kSumUnit} ? units * __builtin_inf() : sum;
}

/// The sums of the lanes of one `Vec`.
struct FixedSums {
  SumVec halves[2] = {kSumOffset - SumVec{}, kSumOffset - SumVec{}};

  ANEEXT_INLINE void add(Vec x, Vec y, bool saturates) {
    float terms[kLanes];
    store(terms, select(power_of(x) * power_of(y) < kSumUnit, Vec{}, x * y));
    ANEEXT_UNROLL for (int i = 0; i < 2; ++i) {
      halves[i] += widen(terms + i * kSumLanes) * (kHairLarger / kSumUnit);
      if (saturates) halves[i] = saturated(halves[i]);
    }
  }

  /// Cut short, not rounded, so that no value becomes a tie for the rounding to fp16.
  ANEEXT_INLINE Vec plus(Vec bias) const {
    float lanes[kLanes];
    store(lanes, bias);
    ANEEXT_UNROLL for (int i = 0; i < 2; ++i) {
      const SumVec sum =
          (saturated(halves[i]) - kSumOffset) * double{kSumUnit} + widen(lanes + i * kSumLanes);
      const SumBits cut = reinterpret_cast<SumBits>(sum) & -(std::int64_t{1} << 29);
      const auto floats = __builtin_convertvector(reinterpret_cast<SumVec>(cut), SumFloats);
      __builtin_memcpy(lanes + i * kSumLanes, &floats, sizeof floats);
    }
    return load(lanes);
  }
};

}  // namespace aneext::backends::cpu::ANEEXT_ISA
