#pragma once

#include <bit>
#include <cstdint>

// IEEE binary16, one value at a time. Bulk conversion belongs to the vector kernels.
namespace aneext {

inline constexpr float kHalfMax = 65504.0F;

inline float half_to_float(std::uint16_t half) {
  const std::uint32_t sign = (half & 0x8000U) << 16;
  const std::uint32_t magnitude = (half & 0x7fffU) << 13;
  if (magnitude >= 0x0f800000U) return std::bit_cast<float>(sign | 0x7f800000U | magnitude);
  if (magnitude < 0x00800000U) {
    const float subnormal = static_cast<float>(half & 0x3ffU) * 0x1p-24F;
    return std::bit_cast<float>(sign | std::bit_cast<std::uint32_t>(subnormal));
  }
  return std::bit_cast<float>(sign | (magnitude + (112U << 23)));
}

/// Rounds to nearest, ties to even; magnitudes from 65,520 become infinite.
inline std::uint16_t float_to_half(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t magnitude = bits & 0x7fffffffU;
  std::uint32_t half = 0;
  if (magnitude > 0x7f800000U) {
    half = 0x7e00U;
  } else if (magnitude >= 0x477ff000U) {
    half = 0x7c00U;
  } else if (magnitude < 0x38800000U) {
    // Floats just above 0.5 are 2^-24 apart, as subnormal halves are, so the addition rounds.
    half = std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000U;
  } else {
    half = (magnitude - (112U << 23) + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
  }
  return static_cast<std::uint16_t>(((bits >> 16) & 0x8000U) | half);
}

/// As `float_to_half`, without rounding twice on the way through `float`.
inline std::uint16_t double_to_half(double value) {
  const auto narrow = static_cast<float>(value);
  auto bits = std::bit_cast<std::uint32_t>(narrow);
  const bool finite = (bits & 0x7fffffffU) < 0x7f800000U;
  if (finite && narrow != value && (bits & 1U) == 0) {
    // Round to odd, so that an inexact value never looks like a tie.
    const bool rounded_outward = value > 0 ? narrow > value : narrow < value;
    bits = rounded_outward ? bits - 1 : bits + 1;
  }
  return float_to_half(std::bit_cast<float>(bits));
}

inline float round_to_half(float value) { return half_to_float(float_to_half(value)); }

}  // namespace aneext
