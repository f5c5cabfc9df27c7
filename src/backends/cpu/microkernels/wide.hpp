#pragma once

#include <cstdint>

#include "backends/cpu/microkernels/vec.hpp"

namespace aneext::backends::cpu::ANEEXT_ISA {

/// Several vectors that go through each operation together. An elementary function is one long
/// chain of dependent steps, and a processor overlaps chains well only if they are interleaved.
struct Wide {
  static constexpr int kVecs = 4;
  static constexpr std::int64_t kSize = std::int64_t{kVecs} * kLanes;

  // Implicit, so that an operand can be a vector or a scalar.
  ANEEXT_INLINE Wide(Vec v) : parts{v, v, v, v} {}
  ANEEXT_INLINE Wide(float x) : Wide(splat(x)) {}

  ANEEXT_INLINE explicit Wide(const float* from) {
    ANEEXT_UNROLL for (std::int64_t i = 0; i < kVecs; ++i) parts[i] = load(from + i * kLanes);
  }

  Vec parts[kVecs];
};

ANEEXT_INLINE void store(float* to, const Wide& wide) {
  ANEEXT_UNROLL for (std::int64_t i = 0; i < Wide::kVecs; ++i)
      store(to + i * kLanes, wide.parts[i]);
}

/// Applies a function of vectors, to vectors or to each part of `Wide`s.
template <class Function, class... Rest>
ANEEXT_INLINE Vec each(Function function, Vec first, Rest... rest) {
  return function(first, rest...);
}
template <class Function, class... Rest>
ANEEXT_INLINE Wide each(Function function, Wide first, const Rest&... rest) {
  ANEEXT_UNROLL for (int i = 0; i < Wide::kVecs; ++i) {
    first.parts[i] = function(first.parts[i], rest.parts[i]...);
  }
  return first;
}

ANEEXT_INLINE Wide operator+(const Wide& a, const Wide& b) {
  return each([](Vec x, Vec y) { return x + y; }, a, b);
}
ANEEXT_INLINE Wide operator-(const Wide& a, const Wide& b) {
  return each([](Vec x, Vec y) { return x - y; }, a, b);
}
ANEEXT_INLINE Wide operator*(const Wide& a, const Wide& b) {
  return each([](Vec x, Vec y) { return x * y; }, a, b);
}
ANEEXT_INLINE Wide fma(const Wide& a, const Wide& b, const Wide& c) {
  return each([](Vec x, Vec y, Vec z) { return fma(x, y, z); }, a, b, c);
}
ANEEXT_INLINE Wide max(const Wide& a, const Wide& b) {
  return each([](Vec x, Vec y) { return max(x, y); }, a, b);
}

}  // namespace aneext::backends::cpu::ANEEXT_ISA
