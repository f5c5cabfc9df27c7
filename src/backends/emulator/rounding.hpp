#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

#include "core/half.hpp"

// R65: the engine rounds ties away from zero.
namespace aneext::backends::emulator {

/// To the 11 bits of an fp16 value, at any magnitude.
inline float round_significand(float x) {
  return std::bit_cast<float>((std::bit_cast<std::uint32_t>(x) + 0x1000U) & ~0x1fffU);
}

/// To an fp16 value. A last bit that is set takes a tie outward, and moves nothing else.
inline float round_result(float x) {
  return std::isfinite(x)
             ? round_to_half(std::bit_cast<float>(std::bit_cast<std::uint32_t>(x) | 1U))
             : x;
}

}  // namespace aneext::backends::emulator
