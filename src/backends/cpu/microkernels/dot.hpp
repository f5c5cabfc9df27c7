#pragma once

#include <cstdint>

#include "backends/cpu/microkernels/vec.hpp"

// Products of bytes, four to a lane, on each instruction set.
namespace aneext::backends::cpu::ANEEXT_ISA {

#if defined(ANEEXT_ISA_NEON)
inline constexpr bool kSignedCodes = true;
#else
inline constexpr bool kSignedCodes = false;
#endif

/// Whether `add_dots` adds each pair of products in 16 bits first.
#if defined(ANEEXT_ISA_AVX2) && !defined(ANEEXT_VNNI)
inline constexpr bool kPairsSaturate = true;
#else
inline constexpr bool kPairsSaturate = false;
#endif

#if defined(ANEEXT_ISA_AVX2)
ANEEXT_INLINE __m256i raw(IVec v) { return reinterpret_cast<__m256i>(v); }
#endif

/// Adds to each lane its four products of a code and a signed byte of `x`. Sums wrap.
ANEEXT_INLINE IVec add_dots(IVec sums, IVec codes, IVec x) {
#if defined(ANEEXT_VNNI)
  return reinterpret_cast<IVec>(ANEEXT_VNNI(raw(sums), raw(codes), raw(x)));
#elif defined(ANEEXT_ISA_AVX2)
  // Left to itself, a compiler makes a tree of the additions, or moves the sums, and spills.
  const __m256i dots =
      _mm256_madd_epi16(_mm256_maddubs_epi16(raw(codes), raw(x)), _mm256_set1_epi16(1));
  __asm__ volatile("vpaddd %1, %0, %0" : "+x"(sums) : "x"(dots));
  return sums;
#elif defined(ANEEXT_ISA_NEON)
  const int8x16_t a = vreinterpretq_s8_s32(codes);
  const int8x16_t b = vreinterpretq_s8_s32(x);
#if defined(__ARM_FEATURE_DOTPROD)
  return vdotq_s32(sums, a, b);
#else
  const int32x4_t low = vpaddlq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)));
  return vaddq_s32(sums, vpaddq_s32(low, vpaddlq_s16(vmull_high_s8(a, b))));
#endif
#else
  auto total = reinterpret_cast<UVec>(sums);
  for (int shift = 0; shift < 32; shift += 8) {
    const IVec byte = (((x >> shift) & 255) ^ 128) - 128;
    total += reinterpret_cast<UVec>(((codes >> shift) & 255) * byte);
  }
  return reinterpret_cast<IVec>(total);
#endif
}

// For codes of 4 bits. Up to 32 products a lane fit in its two halves, which spares AVX2 a step.

ANEEXT_INLINE std::int32_t small_start(std::int32_t sum) {
  return kPairsSaturate ? sum & 0xffff : sum;
}

ANEEXT_INLINE IVec add_small_dots(IVec sums, IVec codes, IVec x) {
#if defined(ANEEXT_ISA_AVX2) && !defined(ANEEXT_VNNI)
  __asm__ volatile("vpaddw %1, %0, %0"
                   : "+x"(sums)
                   : "x"(_mm256_maddubs_epi16(raw(codes), raw(x))));
  return sums;
#else
  return add_dots(sums, codes, x);
#endif
}

ANEEXT_INLINE IVec small_total(IVec sums) {
#if defined(ANEEXT_ISA_AVX2) && !defined(ANEEXT_VNNI)
  return reinterpret_cast<IVec>(
      _mm256_madd_epi16(reinterpret_cast<__m256i>(sums), _mm256_set1_epi16(1)));
#else
  return sums;
#endif
}

/// The lowest byte of each of 16 lanes.
ANEEXT_INLINE ByteVec low_bytes(const UVec* lanes) {
#if defined(ANEEXT_ISA_AVX2)
  const __m256i words = _mm256_packus_epi32(reinterpret_cast<__m256i>(lanes[0] & 255),
                                            reinterpret_cast<__m256i>(lanes[1] & 255));
  const __m128i bytes =
      _mm_packus_epi16(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
  return reinterpret_cast<ByteVec>(_mm_shuffle_epi32(bytes, 0xd8));
#else
  const auto evens = [](auto a, auto b) {
    return __builtin_shufflevector(reinterpret_cast<ByteVec>(a), reinterpret_cast<ByteVec>(b), 0, 2,
                                   4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
  };
  return evens(evens(lanes[0], lanes[1]), evens(lanes[2], lanes[3]));
#endif
}

}  // namespace aneext::backends::cpu::ANEEXT_ISA
