#pragma once

#include <cstdint>

#include "backends/cpu/fused_ops.hpp"
#include "backends/cpu/microkernels/vec.hpp"
#include "backends/cpu/microkernels/wide.hpp"

// Elementary functions, within a few units in the last place and right at infinities and NaN.
// Those that are templates take a `Vec` or a `Wide`.
namespace aneext::backends::cpu::ANEEXT_ISA {

inline constexpr float kInfinity = __builtin_inff();
inline constexpr float kNotANumber = __builtin_nanf("");
inline constexpr float kLog2E = 1.44269504F;

// ln 2 in two parts, of which the first times any exponent is exact.
inline constexpr float kLn2High = 0.693359375F;
inline constexpr float kLn2Low = -2.12194440e-4F;

/// The coefficients run from the constant term up.
template <class V, class... Rest>
ANEEXT_INLINE V polynomial([[maybe_unused]] V x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(first);
  } else {
    return fma(polynomial(x, rest...), x, splat(first));
  }
}

/// e^x as `fraction` times 2 to the `exponent`.
struct ScaledExp {
  Vec fraction;
  IVec exponent;
};

/// For magnitudes up to a few hundred.
ANEEXT_INLINE ScaledExp scaled_exp(Vec x) {
  // Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
  const Vec shifter = splat(0x1.8p23F);
  const Vec shifted = fma(x, splat(kLog2E), shifter);
  const Vec n = shifted - shifter;
  const Vec r = fma(n, splat(-kLn2Low), fma(n, splat(-kLn2High), x));
  return {polynomial(r, 1.0F, 1.0F, 0.499999957F, 0.166665451F, 0.0416681081F, 0.00836637345F,
                     0.00138191904F),
          as_bits(shifted) - as_bits(shifter)};
}

ANEEXT_INLINE Vec power_of_two(IVec exponent) {
  return reinterpret_cast<Vec>((reinterpret_cast<UVec>(exponent) + 127U) << 23);
}

ANEEXT_INLINE Vec exp(Vec x) {
  const ScaledExp e = scaled_exp(min(splat(89.0F), max(splat(-104.0F), x)));
  // Two factors reach the subnormals and infinity.
  const IVec half = e.exponent >> 1;
  return e.fraction * power_of_two(half) * power_of_two(e.exponent - half);
}

/// Faster, for `x` up to 0, as in a softmax. It gives 0 where the result would be subnormal.
ANEEXT_INLINE Vec exp_nonpositive(Vec x) {
  const Vec lowest = splat(-87.0F);
  const ScaledExp e = scaled_exp(max(lowest, x));
  return from_bits(as_bits(e.fraction * power_of_two(e.exponent)) & ~(x < lowest));
}

/// 2^x, for `x` from -127, which gives 0, up to 128.
template <class V>
ANEEXT_INLINE V exp2_bounded(V x) {
  // Adding this leaves the nearest integer in the low bits, with the bias of an exponent.
  const Vec shifter = splat(0x1.8p23F + 127);
  const V shifted = x + shifter;
  const V fraction = polynomial(x - (shifted - shifter), 1.0F, 0.693146978F, 0.240222421F,
                                0.0555073375F, 0.00967151287F, 0.00132647239F);
  const auto to_power = [](Vec v) {
    return reinterpret_cast<Vec>(reinterpret_cast<UVec>(v) << 23);
  };
  return fraction * each(to_power, shifted);
}

/// e^x - 1, for `x` up to 0.
ANEEXT_INLINE Vec expm1_nonpositive(Vec x) {
  return select(x > -0.34F,
                x * polynomial(x, 1.0F, 0.499999957F, 0.166665451F, 0.0416681081F, 0.00836637345F,
                               0.00138191904F),
                exp_nonpositive(x) - 1.0F);
}

/// ln((1 + s) / (1 - s)), for `s` from -1/3 to 1/3.
ANEEXT_INLINE Vec log_of_ratio(Vec s) {
  return s * polynomial(s * s, 2.0F, 0.666664131F, 0.400216992F, 0.279991394F, 0.280244656F);
}

ANEEXT_INLINE Vec log(Vec x) {
  const IVec subnormal = x < 0x1p-126F;
  const IVec bits = as_bits(abs(select(subnormal, x * 0x1p23F, x)));
  // The exponent that leaves a fraction between sqrt(1/2) and sqrt(2).
  const IVec scale = (bits - 0x3f3504f3) & -0x800000;
  const Vec fraction = from_bits(bits - scale);
  const Vec n = to_float((scale >> 23) - (subnormal & 23));
  const Vec low = fma(n, splat(kLn2Low), log_of_ratio((fraction - 1.0F) / (fraction + 1.0F)));
  const Vec finite = select(x > 0.0F, fma(n, splat(kLn2High), low),
                            select(x < 0.0F, splat(kNotANumber), splat(-kInfinity)));
  return select(x < kInfinity, finite, x);
}

ANEEXT_INLINE Vec softplus(Vec x) {
  const Vec e = exp_nonpositive(-abs(x));
  return max(Vec{}, x) + log_of_ratio(e / (e + 2.0F));
}

ANEEXT_INLINE Vec sigmoid(Vec x) {
  const Vec e = exp_nonpositive(-abs(x));
  return select(as_bits(x), e, splat(1.0F)) / (e + 1.0F);
}

ANEEXT_INLINE Vec tanh(Vec x) {
  const Vec e = expm1_nonpositive(-2.0F * abs(x));
  return copy_sign(e / (e + 2.0F), x);
}

/// The chance that a standard normal variable is above `a`, which is not negative. The error is
/// about 1e-7 at most, and up to 5.2 it is also below 1/2000 of the result.
template <class V>
ANEEXT_INLINE V normal_tail(V a) {
  // The tail's logarithm to base 2 is smooth, and falls without bound.
  const V log2 = polynomial(a, -1.0F, -1.15111696F, -0.459084114F, -0.0529132559F, 0.00769081391F,
                            -0.000614493017F, 3.36637174e-06F, 2.21801642e-06F);
  const auto cut_off = [](Vec tail, Vec x) { return from_bits(as_bits(tail) & ~(x > 6.5F)); };
  return each(cut_off, exp2_bounded(log2), a);
}

ANEEXT_INLINE Vec erf(Vec x) {
  const Vec near_zero = x * polynomial(x * x, 1.12837909F, -0.376119672F, 0.11274066F,
                                       -0.0263695794F, 0.00416707552F);
  const Vec beyond = fma(normal_tail(abs(x) * 1.41421356F), splat(-2.0F), splat(1.0F));
  return select(abs(x) < 0.75F, near_zero, copy_sign(beyond, x));
}

template <class V>
ANEEXT_INLINE V gelu(V x) {
  const V size = each([](Vec v) { return min(splat(7.0F), abs(v)); }, x);
  const V tail = normal_tail(size);
  return each([](Vec a, Vec p, Vec v) { return fma(-a, p, max(Vec{}, v)); }, size, tail, x);
}

/// x * sigmoid(gate), with the limit 0 for an `x` of -inf.
template <class V>
ANEEXT_INLINE V gated(V x, V gate) {
  // An exponent of 128 gives infinity, and so a result of 0.
  const auto exponent = [](Vec g) { return min(splat(128.0F), max(splat(-127.0F), g * -kLog2E)); };
  const auto scale = [](Vec v, Vec e) { return max(splat(-0x1p127F), v) / (e + 1.0F); };
  return each(scale, x, exp2_bounded(each(exponent, gate)));
}

template <class V>
ANEEXT_INLINE V gelu_tanh(V x) {
  constexpr float kSlope = 1.59576912F;  // 2 sqrt(2 / pi)
  return gated(x, x * polynomial(x * x, kSlope, kSlope * 0.044715F));
}

template <class V>
ANEEXT_INLINE V activate(Activation activation, V x) {
  switch (activation) {
    case Activation::None:
      return x;
    case Activation::Relu:
      return max(Vec{}, x);
    case Activation::Relu6:
      return each([](Vec v) { return min(splat(6.0F), max(Vec{}, v)); }, x);
    case Activation::Gelu:
      return gelu(x);
    case Activation::GeluTanh:
      return gelu_tanh(x);
    case Activation::Silu:
      return gated(x, x);
    case Activation::Sigmoid:
      return each([](Vec v) { return sigmoid(v); }, x);
    case Activation::Tanh:
      return each([](Vec v) { return tanh(v); }, x);
  }
  return x;
}

/// Whether it is cheap enough for results that are still in registers.
constexpr bool is_clamp(Activation activation) { return activation <= Activation::Relu6; }

/// Does nothing unless `is_clamp`.
template <int kCount>
ANEEXT_INLINE void clamp_all(Activation activation, Vec (&values)[kCount]) {
  if (activation == Activation::None || !is_clamp(activation)) return;
  ANEEXT_UNROLL for (Vec& value : values) value = max(Vec{}, value);
  if (activation == Activation::Relu) return;
  ANEEXT_UNROLL for (Vec& value : values) value = min(splat(6.0F), value);
}

/// In place, on `rows` rows of `count` elements that start `stride` elements apart.
void activate(Activation activation, float* data, std::int64_t count, std::int64_t rows = 1,
              std::int64_t stride = 0);

}  // namespace aneext::backends::cpu::ANEEXT_ISA
