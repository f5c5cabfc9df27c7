#include "backends/emulator/tables.hpp"

#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "backends/emulator/rounding.hpp"

// The knots of GELU and SiLU, and the lines beyond the knots, are the figures that Apple's compiler
// puts in its programs, as the mil-hwx-compiler project read them. All are fp16 values.
namespace aneext::backends::emulator {
namespace {

using Knots = std::array<double, 33>;

// clang-format off
constexpr Knots kGeluKnots = {
    0, -0.000399, -0.0007553, -0.001792, -0.003876, -0.00794, -0.01513, -0.02704, -0.0449,
    -0.06964, -0.10004, -0.1324, -0.1599, -0.1724, -0.1567, -0.1064, -0.000754, 0.1436, 0.3433,
    0.5776, 0.84, 1.117, 1.4, 1.681, 1.955, 2.223, 2.484, 2.742, 2.996, 3.248, 3.5, 3.75, 4};
constexpr Knots kSiluKnots = {
    -0.002344, -0.004265, -0.006245, -0.009636, -0.01461, -0.02211, -0.03305, -0.04898, -0.07117,
    -0.10187, -0.1416, -0.1895, -0.2394, -0.2773, -0.2734, -0.2036, -0.001704, 0.2964, 0.7266,
    1.223, 1.761, 2.31, 2.857, 3.398, 3.93, 4.45, 4.97, 5.477, 5.984, 6.492, 6.992, 7.496, 7.996};
// clang-format on

float stored(double figure) { return half_to_float(double_to_half(figure)); }

template <class Exact>
Knots knots_of(double first, double last, Exact exact) {
  Knots knots{};
  for (std::size_t i = 0; i < knots.size(); ++i)
    knots[i] = exact(first + (last - first) * static_cast<double>(i) / 32);
  return knots;
}

/// `steps` counts knots from knot `origin`, and the line starts at the knot on that side.
float interpolate(const Knots& knots, int origin, double steps) {
  const int near = origin + static_cast<int>(steps);
  const auto fraction = static_cast<float>(std::abs(steps - std::trunc(steps)));
  const float start = stored(knots.at(near));
  if (fraction == 0) return start;
  const float rise = round_result(stored(knots.at(near + (steps < 0 ? -1 : 1))) - start);
  return round_result(start + round_result(fraction * rise));
}

float on_line(float x, double slope, double offset) {
  return round_result(round_result(x * stored(slope)) + stored(offset));
}

float engine_sigmoid(float x) {
  static const Knots knots = knots_of(-8, 8, [](double v) { return 1 / (1 + std::exp(-v)); });
  if (x <= -8) return x <= stored(-9.9375) ? 0 : on_line(x, 0.0001731, 0.00172);
  if (x >= 8) return x >= stored(8.32) ? 1 : on_line(x, 0.001524, 0.9873);
  return interpolate(knots, 16, 2 * x);
}

float engine_tanh(float x) {
  static const Knots knots = knots_of(0, 4, [](double v) { return std::tanh(v); });
  return std::copysign(std::abs(x) >= 4 ? 1 : interpolate(knots, 0, 8 * std::abs(x)), x);
}

float engine_gelu(float x) {
  if (std::abs(x) >= 4) return x > 0 ? x : 0;
  return interpolate(kGeluKnots, 16, 4 * x);
}

float engine_silu(float x) {
  if (x <= -8) return x <= stored(-10.2) ? 0 : on_line(x, -0.001065, -0.01087);
  return x >= 8 ? on_line(x, 1, -0.003906) : interpolate(kSiluKnots, 16, 2 * x);
}

float engine_exp2(float x) {
  static const Knots knots = knots_of(0, 1, [](double v) { return std::exp2(v); });
  if (x <= -25) return 0;
  if (x >= 16) return std::numeric_limits<float>::infinity();
  const double power = std::floor(x);
  const int origin = x < 0 ? 32 : 0;
  return round_result(
      std::ldexp(interpolate(knots, origin, 32 * (x - power) - origin), static_cast<int>(power)));
}

float engine_exp(float x) { return engine_exp2(round_result(x * stored(std::numbers::log2e))); }

float engine_inverse(float x) {
  static const Knots knots = knots_of(1, 2, [](double v) { return 1 / v; });
  if (x == 0 || std::isinf(x)) return 1 / (x + 0.0F);  // R31: 1 / -0 is +inf.
  const int power = std::ilogb(x);
  const float inverse = interpolate(knots, 0, 32 * (std::ldexp(std::abs(x), -power) - 1));
  return std::copysign(round_result(std::ldexp(inverse, -power)), x);
}

// Only the knots from 1/2 on are used, after an even power of two is taken out.
template <int kSign>
float engine_root(float x) {
  const auto exact = [](double v) { return std::pow(v, 0.5 * kSign); };
  static const Knots knots = knots_of(0, 2, exact);
  if (x < 0) return 0;  // R31
  if (x == 0 || std::isinf(x)) return static_cast<float>(exact(x));
  const int half_power = (std::ilogb(x) + 1) >> 1;
  const float root = interpolate(knots, 0, 16 * std::ldexp(x, -2 * half_power));
  return round_result(std::ldexp(root, kSign * half_power));
}

}  // namespace

FunctionTable::FunctionTable(float (*function)(float)) : results_(1 << 16) {
  for (std::size_t bits = 0; bits < results_.size(); ++bits) {
    const float x = half_to_float(static_cast<std::uint16_t>(bits));
    results_[bits] = function(std::isnan(x) ? std::numeric_limits<float>::infinity() : x);
  }
}

const FunctionTable& FunctionTable::of(Function function) {
  // Each is made at its first use, and never destroyed: a run can outlast the program's exit.
  const auto once = []<float (*kFunction)(float)>() -> const FunctionTable& {
    static const auto* const table = new FunctionTable(kFunction);
    return *table;
  };
  switch (function) {
    case Function::Sigmoid:
      return once.operator()<engine_sigmoid>();
    case Function::Tanh:
      return once.operator()<engine_tanh>();
    case Function::Gelu:
      return once.operator()<engine_gelu>();
    case Function::Silu:
      return once.operator()<engine_silu>();
    case Function::Exp:
      return once.operator()<engine_exp>();
    case Function::Exp2:
      return once.operator()<engine_exp2>();
    case Function::Inverse:
      return once.operator()<engine_inverse>();
    case Function::Sqrt:
      return once.operator()<engine_root<1>>();
    case Function::Rsqrt:
      break;
  }
  return once.operator()<engine_root<-1>>();
}

}  // namespace aneext::backends::emulator
