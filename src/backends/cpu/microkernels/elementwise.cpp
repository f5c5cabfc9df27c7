#include "backends/cpu/microkernels/elementwise.hpp"

#include "backends/cpu/microkernels/math.hpp"

namespace aneext::backends::cpu::ANEEXT_ISA {
namespace {

template <int kArity, class V, class Function>
ANEEXT_INLINE void map_tile(const MapTile& tile, Function function) {
  const std::int64_t columns = tile.columns;
  for (std::int64_t row = 0; row < tile.rows; ++row) {
    // A repeated operand is read from a vector that stays put, so that one loop serves every case.
    std::int32_t repeats[kArity][kLanes];
    const std::int32_t* from[kArity];
    std::int64_t step[kArity];
    ANEEXT_UNROLL for (int k = 0; k < kArity; ++k) {
      const MapOperand& operand = tile.operands[k];
      from[k] = operand.data + row * operand.row_stride;
      step[k] = operand.repeated ? 0 : kLanes;
      if (!operand.repeated) continue;
      store(repeats[k], splat_int(load_as<std::int32_t>(from[k])));
      from[k] = repeats[k];
    }
    auto* to = reinterpret_cast<float*>(tile.result + row * tile.result_stride);
    std::int64_t left = columns;
    V v[3] = {};
    for (; left >= kLanes; left -= kLanes, to += kLanes) {
      ANEEXT_UNROLL for (int k = 0; k < kArity; ++k) {
        v[k] = load_as<V>(from[k]);
        from[k] += step[k];
      }
      store(to, reinterpret_cast<Vec>(function(v[0], v[1], v[2])));
    }
    if (left == 0) continue;
    ANEEXT_UNROLL for (int k = 0; k < kArity; ++k) {
      v[k] = reinterpret_cast<V>(load(reinterpret_cast<const float*>(from[k]), left));
    }
    store(to, reinterpret_cast<Vec>(function(v[0], v[1], v[2])), left);
  }
}

[[gnu::noinline]] Vec each_lane(float (*function)(float, float), Vec x, Vec y) {
  for (int i = 0; i < kLanes; ++i) x[i] = function(x[i], y[i]);
  return x;
}

[[gnu::noinline]] IVec each_lane(std::int64_t (*function)(std::int64_t, std::int64_t), IVec x,
                                 IVec y) {
  for (int i = 0; i < kLanes; ++i) x[i] = static_cast<std::int32_t>(function(x[i], y[i]));
  return x;
}

/// The sine of `x` plus `kQuarters` quarter turns.
template <int kQuarters>
ANEEXT_INLINE Vec sine(Vec x) {
  // The product of each of the first two parts of pi / 2 with a count of this size is exact.
  const IVec near = abs(x) < 8192.0F;
  const Vec n = round(select(near, x, Vec{}) * 0.636619772F);
  const Vec r = x - n * 0x1.92p0F - n * 0x1.fb4p-12F - n * 0x1.4442d2p-24F;
  const Vec odd = r * polynomial(r * r, 1.0F, -1.0F / 6, 1.0F / 120, -1.0F / 5040, 1.0F / 362880);
  const Vec even = polynomial(r * r, 1.0F, -0.5F, 1.0F / 24, -1.0F / 720, 1.0F / 40320);
  const IVec quarters = to_int(n) + kQuarters;
  const Vec magnitude = select((quarters & 1) != 0, even, odd);
  const Vec result = select((quarters & 2) != 0, -magnitude, magnitude);
  if (!any(~near)) return result;
  const auto far = [](float a, float) {
    return kQuarters == 0 ? __builtin_sinf(a) : __builtin_cosf(a);
  };
  return select(near, result, each_lane(far, x, x));
}

// As in NumPy, a remainder has the sign of the divisor, and an integer divided by zero is zero.

// In fp32, a quotient just under a whole number would round up to it.
float floored_ratio(float x, float y) {
  return static_cast<float>(__builtin_floor(static_cast<double>(x) / y));
}

float floored_remainder(float x, float y) {
  const float remainder = __builtin_fmodf(x, y);
  return remainder != 0 && (remainder < 0) != (y < 0) ? remainder + y : remainder;
}

std::int64_t truncated_quotient(std::int64_t x, std::int64_t y) { return y == 0 ? 0 : x / y; }

std::int64_t floored_modulus(std::int64_t x, std::int64_t y) {
  return y == 0 ? 0 : (x % y + y) % y;
}

std::int64_t floored_quotient(std::int64_t x, std::int64_t y) {
  return truncated_quotient(x - floored_modulus(x, y), y);
}

std::int64_t integer_power(std::int64_t x, std::int64_t y) {
  if (y < 0) return x == 1 || x == -1 ? (y % 2 == 0 ? 1 : x) : 0;
  std::uint32_t result = 1;
  for (auto base = static_cast<std::uint32_t>(x); y != 0; y /= 2, base *= base) {
    if (y % 2 != 0) result *= base;
  }
  return result;
}

template <std::int64_t (*kFunction)(std::int64_t, std::int64_t)>
std::int64_t as_unsigned(std::int64_t x, std::int64_t y) {
  return kFunction(static_cast<std::uint32_t>(x), static_cast<std::uint32_t>(y));
}

/// Truncates and saturates. NaN gives 0.
ANEEXT_INLINE IVec saturated_int(Vec x) {
  const IVec inside = abs(x) < 0x1p31F;
  const IVec outside = ((x > 0.0F) & INT32_MAX) | ((x < 0.0F) & INT32_MIN);
  return select(inside, to_int(select(inside, x, Vec{})), outside);
}

ANEEXT_INLINE IVec saturated_unsigned(Vec x) {
  return select(x >= 0x1p31F, saturated_int(x - 0x1p31F) | INT32_MIN, saturated_int(max(Vec{}, x)));
}

ANEEXT_INLINE UVec wrapping(IVec x) { return reinterpret_cast<UVec>(x); }
ANEEXT_INLINE IVec is_nan(Vec x) { return as_bits(abs(x)) > 0x7f800000; }

#define ANEEXT_MAP(name, V, arity, ...)                                      \
  Map {                                                                      \
    name, [](const MapTile& tile) {                                          \
      map_tile<arity, V>(                                                    \
          tile, [](V x, [[maybe_unused]] V y, [[maybe_unused]] V z)          \
                    __attribute__((always_inline)) { return __VA_ARGS__; }); \
    }                                                                        \
  }
#define ANEEXT_LIBM(name) \
  ANEEXT_MAP(#name, Vec, 1, each_lane([](float a, float) { return __builtin_##name##f(a); }, x, y))

constexpr Map kMaps[] = {
    ANEEXT_MAP("abs", Vec, 1, abs(x)),
    ANEEXT_LIBM(acos),
    ANEEXT_LIBM(asin),
    ANEEXT_LIBM(atan),
    ANEEXT_LIBM(atanh),
    ANEEXT_LIBM(cosh),
    ANEEXT_LIBM(exp2),
    ANEEXT_LIBM(sinh),
    ANEEXT_LIBM(tan),
    ANEEXT_MAP("ceil", Vec, 1, ceil(x)),
    ANEEXT_MAP("clip", Vec, 3, min(z, max(y, x))),
    ANEEXT_MAP("cos", Vec, 1, sine<1>(x)),
    ANEEXT_MAP("erf", Vec, 1, erf(x)),
    ANEEXT_MAP("exp", Vec, 1, exp(x)),
    ANEEXT_MAP("floor", Vec, 1, floor(x)),
    ANEEXT_MAP("inverse", Vec, 2, 1.0F / (x + y)),
    ANEEXT_MAP("log", Vec, 2, log(x + y)),
    ANEEXT_MAP("round", Vec, 1, round(x)),
    ANEEXT_MAP("rsqrt", Vec, 2, 1.0F / sqrt(x + y)),
    ANEEXT_MAP("sign", Vec, 1, select(abs(x) > 0.0F, copy_sign(splat(1.0F), x), x)),
    ANEEXT_MAP("sin", Vec, 1, sine<0>(x)),
    ANEEXT_MAP("sqrt", Vec, 1, sqrt(x)),
    ANEEXT_MAP("square", Vec, 1, (x * x)),
    ANEEXT_MAP("cube", Vec, 1, (x * x * x)),
    ANEEXT_MAP("tanh", Vec, 1, tanh(x)),
    ANEEXT_MAP("threshold", Vec, 2, max(y, x)),

    ANEEXT_MAP("clamped_relu", Vec, 3, min(z, select(x < 0.0F, x* y, x))),
    ANEEXT_MAP("elu", Vec, 2, select(x < 0.0F, y* expm1_nonpositive(min(Vec{}, x)), x)),
    ANEEXT_MAP("gelu", Vec, 1, gelu(x)),
    ANEEXT_MAP("gelu_tanh", Vec, 1, gelu_tanh(x)),
    ANEEXT_MAP("gelu_sigmoid", Vec, 1, gated(x, x * 1.702F)),
    ANEEXT_MAP("leaky_relu", Vec, 2, select(x < 0.0F, x* y, x)),
    ANEEXT_MAP("linear_activation", Vec, 3, fma(x, y, z)),
    ANEEXT_MAP("relu", Vec, 1, activate(Activation::Relu, x)),
    ANEEXT_MAP("relu6", Vec, 1, activate(Activation::Relu6, x)),
    ANEEXT_MAP("scaled_tanh", Vec, 3, (y * tanh(x * z))),
    ANEEXT_MAP("sigmoid", Vec, 1, sigmoid(x)),
    ANEEXT_MAP("sigmoid_hard", Vec, 3, min(splat(1.0F), max(Vec{}, fma(x, y, z)))),
    ANEEXT_MAP("silu", Vec, 1, gated(x, x)),
    ANEEXT_MAP("softplus", Vec, 1, softplus(x)),
    ANEEXT_MAP("softplus_parametric", Vec, 3, (y * softplus(x * z))),
    ANEEXT_MAP("softsign", Vec, 1, x / (abs(x) + 1.0F)),
    ANEEXT_MAP("thresholded_relu", Vec, 2, select(x < y, Vec{}, x)),

    ANEEXT_MAP("add", Vec, 2, x + y),
    ANEEXT_MAP("sub", Vec, 2, x - y),
    ANEEXT_MAP("mul", Vec, 2, (x * y)),
    ANEEXT_MAP("real_div", Vec, 2, x / y),
    ANEEXT_MAP("floor_div", Vec, 2, each_lane(floored_ratio, x, y)),
    ANEEXT_MAP("mod", Vec, 2, each_lane(floored_remainder, x, y)),
    ANEEXT_MAP("pow", Vec, 2,
               each_lane([](float a, float b) { return __builtin_powf(a, b); }, x, y)),
    ANEEXT_MAP("maximum", Vec, 2, select(is_nan(x), x, max(x, y))),
    ANEEXT_MAP("minimum", Vec, 2, select(is_nan(x), x, min(x, y))),
    ANEEXT_MAP("equal", Vec, 2, (x == y) & 1),
    ANEEXT_MAP("not_equal", Vec, 2, (x != y) & 1),
    ANEEXT_MAP("less", Vec, 2, (x < y) & 1),
    ANEEXT_MAP("less_equal", Vec, 2, (x <= y) & 1),
    ANEEXT_MAP("greater", Vec, 2, (x > y) & 1),
    ANEEXT_MAP("greater_equal", Vec, 2, (x >= y) & 1),

    ANEEXT_MAP("abs_int", IVec, 1, x < 0 ? -wrapping(x) : wrapping(x)),
    ANEEXT_MAP("clip_int", IVec, 3, select(select(x < y, y, x) > z, z, select(x < y, y, x))),
    ANEEXT_MAP("sign_int", IVec, 1, (x < 0) - (x > 0)),
    ANEEXT_MAP("square_int", UVec, 1, (x * x)),
    ANEEXT_MAP("add_int", UVec, 2, x + y),
    ANEEXT_MAP("sub_int", UVec, 2, x - y),
    ANEEXT_MAP("mul_int", UVec, 2, (x * y)),
    ANEEXT_MAP("real_div_int", IVec, 2, each_lane(truncated_quotient, x, y)),
    ANEEXT_MAP("floor_div_int", IVec, 2, each_lane(floored_quotient, x, y)),
    ANEEXT_MAP("mod_int", IVec, 2, each_lane(floored_modulus, x, y)),
    ANEEXT_MAP("pow_int", IVec, 2, each_lane(integer_power, x, y)),
    ANEEXT_MAP("maximum_int", IVec, 2, select(x > y, x, y)),
    ANEEXT_MAP("minimum_int", IVec, 2, select(x < y, x, y)),
    ANEEXT_MAP("equal_int", IVec, 2, (x == y) & 1),
    ANEEXT_MAP("not_equal_int", IVec, 2, (x != y) & 1),
    ANEEXT_MAP("less_int", IVec, 2, (x < y) & 1),
    ANEEXT_MAP("less_equal_int", IVec, 2, (x <= y) & 1),
    ANEEXT_MAP("greater_int", IVec, 2, (x > y) & 1),
    ANEEXT_MAP("greater_equal_int", IVec, 2, (x >= y) & 1),
    ANEEXT_MAP("logical_not_int", IVec, 1, x ^ 1),
    ANEEXT_MAP("logical_and_int", IVec, 2, (x & y)),
    ANEEXT_MAP("logical_or_int", IVec, 2, x | y),
    ANEEXT_MAP("logical_xor_int", IVec, 2, x ^ y),

    // Those whose result depends on the sign, for uint32.
    ANEEXT_MAP("abs_uint", UVec, 1, x),
    ANEEXT_MAP("clip_uint", UVec, 3, (x < y ? y : x) > z ? z : (x < y ? y : x)),
    ANEEXT_MAP("sign_uint", IVec, 1, (x != 0) & 1),
    ANEEXT_MAP("real_div_uint", IVec, 2, each_lane(as_unsigned<truncated_quotient>, x, y)),
    ANEEXT_MAP("floor_div_uint", IVec, 2, each_lane(as_unsigned<truncated_quotient>, x, y)),
    ANEEXT_MAP("mod_uint", IVec, 2, each_lane(as_unsigned<floored_modulus>, x, y)),
    ANEEXT_MAP("pow_uint", IVec, 2, each_lane(as_unsigned<integer_power>, x, y)),
    ANEEXT_MAP("maximum_uint", UVec, 2, x > y ? x : y),
    ANEEXT_MAP("minimum_uint", UVec, 2, x < y ? x : y),
    ANEEXT_MAP("less_uint", UVec, 2, (x < y) & 1),
    ANEEXT_MAP("less_equal_uint", UVec, 2, (x <= y) & 1),
    ANEEXT_MAP("greater_uint", UVec, 2, (x > y) & 1),
    ANEEXT_MAP("greater_equal_uint", UVec, 2, (x >= y) & 1),

    ANEEXT_MAP("select", IVec, 3, select(x != 0, y, z)),

    ANEEXT_MAP("copy", IVec, 1, x),
    ANEEXT_MAP("to_float", IVec, 1, to_float(x)),
    ANEEXT_MAP("unsigned_to_float", UVec, 1, __builtin_convertvector(x, Vec)),
    ANEEXT_MAP("to_int", Vec, 1, saturated_int(x)),
    ANEEXT_MAP("to_unsigned", Vec, 1, saturated_unsigned(x)),
    ANEEXT_MAP("to_bool", Vec, 1, (x != 0.0F) & 1),
    ANEEXT_MAP("to_bool_int", IVec, 1, (x != 0) & 1),
    // Wraps into the range from y to z.
    ANEEXT_MAP("wrap_int", UVec, 3, ((x - y) & (z - y)) + y),
};

#undef ANEEXT_LIBM
#undef ANEEXT_MAP

}  // namespace

const ElementwiseKernels elementwise_kernels_table = {kMaps, sizeof kMaps / sizeof kMaps[0]};

}  // namespace aneext::backends::cpu::ANEEXT_ISA
