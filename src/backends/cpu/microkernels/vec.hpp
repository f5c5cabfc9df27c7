#pragma once

#include <cstddef>
#include <cstdint>

#if defined(ANEEXT_ISA_AVX2)
#include <immintrin.h>
#elif defined(ANEEXT_ISA_NEON)
#include <arm_neon.h>
#elif !defined(ANEEXT_ISA_PORTABLE)
#error "Only the files in backends/cpu/microkernels are built for an instruction set"
#endif

#define ANEEXT_INLINE [[gnu::always_inline]] inline

/// Unrolls the next loop. GCC keeps an array in registers only if every loop over it is unrolled.
#define ANEEXT_UNROLL _Pragma("GCC unroll 32")

// The vector type that every kernel is written over. These are the compiler's own vectors, so
// arithmetic, bit operations, shifts, comparisons and `v[lane]` are built in, and an operand may
// be a scalar. A comparison gives an `IVec` mask of all ones or zeros in each lane.
//
// Code in this folder must not call inline functions or templates from outside its namespace,
// such as `std::min`: the linker could hand the AVX2 copy to a machine without AVX2.
namespace aneext::backends::cpu::ANEEXT_ISA {

#if defined(ANEEXT_ISA_AVX2)
inline constexpr int kLanes = 8;
#else
inline constexpr int kLanes = 4;
#endif

using Vec = float __attribute__((vector_size(4 * kLanes)));
using IVec = std::int32_t __attribute__((vector_size(4 * kLanes)));
using UVec = std::uint32_t __attribute__((vector_size(4 * kLanes)));
using ByteVec = std::uint8_t __attribute__((vector_size(16)));

template <class T>
constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}
template <class T>
constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

ANEEXT_INLINE Vec splat(float x) { return x - Vec{}; }
ANEEXT_INLINE IVec splat_int(std::int32_t x) { return x - IVec{}; }

ANEEXT_INLINE IVec lane_indices() {
#if defined(ANEEXT_ISA_AVX2)
  return IVec{0, 1, 2, 3, 4, 5, 6, 7};
#else
  return IVec{0, 1, 2, 3};
#endif
}

/// The mask of the first `count` lanes.
ANEEXT_INLINE IVec first_lanes(std::int64_t count) {
  return lane_indices() < static_cast<std::int32_t>(count);
}

ANEEXT_INLINE IVec as_bits(Vec v) { return reinterpret_cast<IVec>(v); }
ANEEXT_INLINE Vec from_bits(IVec v) { return reinterpret_cast<Vec>(v); }
ANEEXT_INLINE Vec to_float(IVec v) { return __builtin_convertvector(v, Vec); }

/// Truncates. Every lane must fit in 32 bits.
ANEEXT_INLINE IVec to_int(Vec v) { return __builtin_convertvector(v, IVec); }

ANEEXT_INLINE IVec select(IVec mask, IVec yes, IVec no) { return mask < 0 ? yes : no; }
ANEEXT_INLINE Vec select(IVec mask, Vec yes, Vec no) { return mask < 0 ? yes : no; }

/// If either operand is NaN these give `b`, so `max(limit, x)` keeps a NaN in `x`.
ANEEXT_INLINE Vec min(Vec a, Vec b) {
#if defined(ANEEXT_ISA_AVX2)
  return _mm256_min_ps(a, b);
#else
  return a < b ? a : b;
#endif
}
ANEEXT_INLINE Vec max(Vec a, Vec b) {
#if defined(ANEEXT_ISA_AVX2)
  return _mm256_max_ps(a, b);
#else
  return a > b ? a : b;
#endif
}

ANEEXT_INLINE Vec abs(Vec v) { return from_bits(as_bits(v) & INT32_MAX); }
ANEEXT_INLINE Vec copy_sign(Vec magnitude, Vec sign) {
  return from_bits((as_bits(magnitude) & INT32_MAX) | (as_bits(sign) & INT32_MIN));
}

/// a * b + c. The portable build may round twice.
ANEEXT_INLINE Vec fma(Vec a, Vec b, Vec c) {
#if defined(ANEEXT_ISA_AVX2)
  return _mm256_fmadd_ps(a, b, c);
#elif defined(ANEEXT_ISA_NEON)
  return vfmaq_f32(c, a, b);
#else
  return a * b + c;
#endif
}

ANEEXT_INLINE Vec sqrt(Vec v) {
#if defined(ANEEXT_ISA_AVX2)
  return _mm256_sqrt_ps(v);
#elif defined(ANEEXT_ISA_NEON)
  return vsqrtq_f32(v);
#else
  for (int i = 0; i < kLanes; ++i) v[i] = __builtin_sqrtf(v[i]);
  return v;
#endif
}

/// To the nearest integer, ties to even.
ANEEXT_INLINE Vec round(Vec v) {
#if defined(ANEEXT_ISA_AVX2)
  return _mm256_round_ps(v, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#elif defined(ANEEXT_ISA_NEON)
  return vrndnq_f32(v);
#else
  return select(abs(v) < 0x1p23F, copy_sign((abs(v) + 0x1p23F) - 0x1p23F, v), v);
#endif
}

ANEEXT_INLINE Vec floor(Vec v) {
#if defined(ANEEXT_ISA_AVX2)
  return _mm256_floor_ps(v);
#elif defined(ANEEXT_ISA_NEON)
  return vrndmq_f32(v);
#else
  const Vec nearest = round(v);
  return select(nearest > v, nearest - 1.0F, nearest);
#endif
}
ANEEXT_INLINE Vec ceil(Vec v) { return -floor(-v); }

ANEEXT_INLINE bool any(IVec mask) {
#if defined(ANEEXT_ISA_AVX2)
  return _mm256_movemask_ps(from_bits(mask)) != 0;
#else
  return (mask[0] | mask[1] | mask[2] | mask[3]) != 0;
#endif
}

/// Combines all the lanes with `op`, which takes and gives vectors.
template <class Op>
ANEEXT_INLINE float reduce_lanes(Vec v, Op op) {
#if defined(ANEEXT_ISA_AVX2)
  v = op(v, __builtin_shufflevector(v, v, 4, 5, 6, 7, 0, 1, 2, 3));
  v = op(v, __builtin_shufflevector(v, v, 2, 3, 0, 1, 6, 7, 4, 5));
  return op(v, __builtin_shufflevector(v, v, 1, 0, 3, 2, 5, 4, 7, 6))[0];
#else
  v = op(v, __builtin_shufflevector(v, v, 2, 3, 0, 1));
  return op(v, __builtin_shufflevector(v, v, 1, 0, 3, 2))[0];
#endif
}
ANEEXT_INLINE float sum_lanes(Vec v) {
  return reduce_lanes(v, [](Vec a, Vec b) { return a + b; });
}
ANEEXT_INLINE float max_lanes(Vec v) {
  return reduce_lanes(v, [](Vec a, Vec b) { return max(a, b); });
}

/// Transposes a square of `kLanes` rows in place.
ANEEXT_INLINE void transpose(Vec (&rows)[kLanes]) {
#if defined(ANEEXT_ISA_AVX2)
  Vec pairs[8];
  Vec quads[8];
  ANEEXT_UNROLL for (int i = 0; i < 8; i += 2) {
    pairs[i] = _mm256_unpacklo_ps(rows[i], rows[i + 1]);
    pairs[i + 1] = _mm256_unpackhi_ps(rows[i], rows[i + 1]);
  }
  ANEEXT_UNROLL for (int i = 0; i < 8; i += 4) {
    quads[i] = _mm256_shuffle_ps(pairs[i], pairs[i + 2], 0x44);
    quads[i + 1] = _mm256_shuffle_ps(pairs[i], pairs[i + 2], 0xee);
    quads[i + 2] = _mm256_shuffle_ps(pairs[i + 1], pairs[i + 3], 0x44);
    quads[i + 3] = _mm256_shuffle_ps(pairs[i + 1], pairs[i + 3], 0xee);
  }
  ANEEXT_UNROLL for (int i = 0; i < 4; ++i) {
    rows[i] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20);
    rows[i + 4] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
  }
#else
  const Vec low01 = __builtin_shufflevector(rows[0], rows[1], 0, 4, 1, 5);
  const Vec high01 = __builtin_shufflevector(rows[0], rows[1], 2, 6, 3, 7);
  const Vec low23 = __builtin_shufflevector(rows[2], rows[3], 0, 4, 1, 5);
  const Vec high23 = __builtin_shufflevector(rows[2], rows[3], 2, 6, 3, 7);
  rows[0] = __builtin_shufflevector(low01, low23, 0, 1, 4, 5);
  rows[1] = __builtin_shufflevector(low01, low23, 2, 3, 6, 7);
  rows[2] = __builtin_shufflevector(high01, high23, 0, 1, 4, 5);
  rows[3] = __builtin_shufflevector(high01, high23, 2, 3, 6, 7);
#endif
}

// Loads and stores take any alignment. Those with a `count`, from 0 to `kLanes`, touch only that
// many elements, and load zeros into the other lanes.

template <class V>
ANEEXT_INLINE V load_as(const void* from) {
  V v;
  __builtin_memcpy(&v, from, sizeof v);
  return v;
}

ANEEXT_INLINE Vec load(const float* from) { return load_as<Vec>(from); }
ANEEXT_INLINE IVec load(const std::int32_t* from) { return load_as<IVec>(from); }

// Storing through a vector type, unlike `memcpy`, tells the compiler that pointers are untouched.
ANEEXT_INLINE void store(float* to, Vec v) {
  struct [[gnu::packed]] Unaligned {
    Vec value;
  };
  reinterpret_cast<Unaligned*>(to)->value = v;
}
ANEEXT_INLINE void store(std::int32_t* to, IVec v) { __builtin_memcpy(to, &v, sizeof v); }

ANEEXT_INLINE Vec load(const float* from, std::int64_t count) {
#if defined(ANEEXT_ISA_AVX2)
  return _mm256_maskload_ps(from, reinterpret_cast<__m256i>(first_lanes(count)));
#else
  return Vec{count > 0 ? from[0] : 0, count > 1 ? from[1] : 0, count > 2 ? from[2] : 0,
             count > 3 ? from[3] : 0};
#endif
}

// AVX2's masked store takes dozens of cycles on AMD processors, so this stores in pieces.
ANEEXT_INLINE void store(float* to, Vec v, std::int64_t count) {
  if (count == kLanes) return store(to, v);
  float lanes[kLanes];
  __builtin_memcpy(lanes, &v, sizeof v);
  int done = 0;
  ANEEXT_UNROLL for (int piece = kLanes / 2; piece > 0; piece /= 2) {
    if ((count & piece) == 0) continue;
    __builtin_memcpy(to + done, lanes + done, piece * sizeof(float));
    done += piece;
  }
}

/// Asks for a cache line. The address is an integer, since it may lie outside any object.
ANEEXT_INLINE void prefetch(std::uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address));  // NOLINT(performance-no-int-to-ptr)
}

/// Loads `kLanes` bytes, one into each lane.
ANEEXT_INLINE IVec load_widened(const std::int8_t* from) {
#if defined(ANEEXT_ISA_AVX2)
  return reinterpret_cast<IVec>(_mm256_cvtepi8_epi32(_mm_loadu_si64(from)));
#else
  using Narrow = std::int8_t __attribute__((vector_size(kLanes)));
  return __builtin_convertvector(load_as<Narrow>(from), IVec);
#endif
}

/// The bits of `kLanes` fp16 values.
using HalfVec = std::uint16_t __attribute__((vector_size(2 * kLanes)));

ANEEXT_INLINE Vec from_half(HalfVec half) {
#if defined(ANEEXT_ISA_AVX2)
  return _mm256_cvtph_ps(reinterpret_cast<__m128i>(half));
#elif defined(ANEEXT_ISA_NEON)
  return vcvt_f32_f16(vreinterpret_f16_u16(half));
#else
  const IVec bits = __builtin_convertvector(half, IVec);
  const IVec magnitude = bits & 0x7fff;
  const IVec normal = (magnitude << 13) + (112 << 23);
  const IVec subnormal = as_bits(to_float(magnitude) * 0x1p-24F);
  const IVec finite = select(magnitude < 0x400, subnormal, normal);
  return from_bits(finite | ((magnitude >= 0x7c00) & 0x7f800000) | ((bits > 0x7fff) & INT32_MIN));
#endif
}

/// Rounds to nearest, ties to even.
ANEEXT_INLINE HalfVec to_half(Vec v) {
#if defined(ANEEXT_ISA_AVX2)
  return reinterpret_cast<HalfVec>(_mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
#elif defined(ANEEXT_ISA_NEON)
  return vreinterpret_u16_f16(vcvt_f16_f32(v));
#else
  const IVec magnitude = as_bits(abs(v));
  const IVec normal = (magnitude - (112 << 23) + 0xfff + ((magnitude >> 13) & 1)) >> 13;
  IVec half = select(magnitude < 0x38800000, as_bits(abs(v) + 0.5F) - 0x3f000000, normal);
  half = select(magnitude >= 0x477ff000, splat_int(0x7c00), half);
  half = select(magnitude > 0x7f800000, splat_int(0x7e00), half);
  return __builtin_convertvector(half | ((as_bits(v) >> 16) & 0x8000), HalfVec);
#endif
}

ANEEXT_INLINE Vec load_half(const std::uint16_t* from) { return from_half(load_as<HalfVec>(from)); }
ANEEXT_INLINE Vec load_half(const std::uint16_t* from, std::int64_t count) {
  HalfVec half = {};
  __builtin_memcpy(&half, from, static_cast<std::size_t>(count) * 2);
  return from_half(half);
}
ANEEXT_INLINE void store_half(std::uint16_t* to, Vec v) {
  const HalfVec half = to_half(v);
  __builtin_memcpy(to, &half, sizeof half);
}

}  // namespace aneext::backends::cpu::ANEEXT_ISA
