#include "mil/ops/transfers.hpp"

#include <cstdint>
#include <optional>

#include "core/dtype.hpp"
#include "mil/emitter.hpp"
#include "mil/op_table.hpp"

namespace aneext::mil::ops::range {
namespace {

constexpr double kEndless = std::numeric_limits<double>::infinity();
constexpr double kFloatMax = std::numeric_limits<float>::max();
// The relative error of one rounding with room to spare, and of an approximated function.
constexpr double kRounding = 0x1p-23;
constexpr double kApproximation = 0x1p-16;
// Kernels may flush what is smaller.
constexpr double kFlushed = 0x1p-120;

bool may_not_be_finite(const Range& x) { return x.may_be_nan || x.may_be_infinite(); }

// Moves each bound outwards, but not across 0.
Range loosened(Range x, double relative) {
  x.low = std::abs(x.low) < kFlushed ? (x.low < 0 ? -kFlushed : 0) : std::min(x.low, kFloatMax);
  x.high = std::abs(x.high) < kFlushed ? (x.high < 0 ? 0 : kFlushed) : std::max(x.high, -kFloatMax);
  x.low *= x.low < 0 ? 1 + relative : std::max(1 - relative, 0.0);
  x.high *= x.high > 0 ? 1 + relative : std::max(1 - relative, 0.0);
  return x;
}

Range approximately(double low, double high, bool may_be_nan) {
  return loosened({low, high, false, may_be_nan}, kApproximation);
}

Range negated(const Range& x) { return {-x.high, -x.low, x.is_whole, x.may_be_nan}; }

Range plus(const Range& x, const Range& y) {
  const bool cancels =
      (x.low == -kEndless && y.high == kEndless) || (x.high == kEndless && y.low == -kEndless);
  const double low = x.low + y.low;
  const double high = x.high + y.high;
  return {std::isnan(low) ? -kEndless : low, std::isnan(high) ? kEndless : high,
          x.is_whole && y.is_whole, x.may_be_nan || y.may_be_nan || cancels};
}

Range times(const Range& x, const Range& y) {
  const auto corner = [](double a, double b) { return a == 0 || b == 0 ? 0 : a * b; };
  const auto [low, high] = std::minmax(
      {corner(x.low, y.low), corner(x.low, y.high), corner(x.high, y.low), corner(x.high, y.high)});
  return {low, high, x.is_whole && y.is_whole,
          x.may_be_nan || y.may_be_nan || (x.holds(0) && y.may_be_infinite()) ||
              (y.holds(0) && x.may_be_infinite())};
}

Range reciprocal(const Range& x) {
  if (x.holds(0)) return {.may_be_nan = x.may_be_nan};
  return approximately(1 / x.high, 1 / x.low, x.may_be_nan);
}

Range greatest(const Range& x, const Range& y) {
  return {std::max(x.low, y.low), std::max(x.high, y.high), x.is_whole && y.is_whole,
          x.may_be_nan || y.may_be_nan};
}

Range least(const Range& x, const Range& y) { return negated(greatest(negated(x), negated(y))); }

Range magnitude(const Range& x) {
  return {x.holds(0) ? 0 : std::min(std::abs(x.low), std::abs(x.high)), x.peak(), x.is_whole,
          x.may_be_nan};
}

// Up to `count` terms, in any order.
Range summed(const Range& term, double count) {
  const Range sum = times(hull(term, Range::exactly(0)), Range::exactly(count));
  Range result = loosened(sum, std::expm1((count + 2) * kRounding));
  // Partial sums can overflow both ways.
  result.may_be_nan = term.may_be_nan || (result.low < -kFloatMax && result.high > kFloatMax);
  return result;
}

// The terms of each result of a reduction, or a bound on them; none while a dimension is free.
std::optional<double> terms_reduced(const Op& op) {
  const Shape& shape = op.shape("x");
  if (!is_static(shape)) return {};
  const bool names_axes = op.known("axes") != nullptr || op.known("axis") != nullptr;
  return static_cast<double>(names_axes ? count_along(shape, axes_of(op)) : element_count(shape));
}

Range operand_or(const Op& op, const RangeOf& of, std::string_view name, double absent) {
  return op.has(name) ? of(op.input(name)) : Range::exactly(absent);
}

Range with_epsilon(const Op& op, const RangeOf& of) {
  const Range sum = plus(of(op.input("x")), operand_or(op, of, "epsilon", 0));
  return loosened(sum, kRounding);
}

bool any_float_may_not_be_finite(const Op& op, const RangeOf& of) {
  return std::ranges::any_of(op.args, [&](const Argument& argument) {
    return is_float(argument.values[0]->type.dtype) && may_not_be_finite(of(argument.values[0]));
  });
}

}  // namespace

Range of_type(const Op&, const RangeOf&) { return {}; }

Range of_data(const Op& op, const RangeOf& of) {
  std::optional<Range> all;
  for (const ValuePtr& value : operands_in_role(op, Role::Data))
    all = all ? hull(*all, of(value)) : of(value);
  return all.value_or(Range{});
}

Range of_data_or_zero(const Op& op, const RangeOf& of) {
  return hull(of_data(op, of), Range::exactly(0));
}

Range of_pad(const Op& op, const RangeOf& of) {
  return hull(of_data(op, of), operand_or(op, of, "constant_val", 0));
}

Range of_one_hot(const Op& op, const RangeOf& of) {
  return hull(operand_or(op, of, "on_value", 1), operand_or(op, of, "off_value", 0));
}

// The extreme of no elements is infinite: of an empty axis, or of a window that is all padding.
Range of_extreme(const Op& op, const RangeOf& of) {
  if (terms_reduced(op).value_or(0) == 0) return {};
  if (op.has("pad")) {
    if (op.known("pad") == nullptr || op.known("kernel_sizes") == nullptr ||
        std::ranges::max(op.integers("pad")) >= std::ranges::min(op.integers("kernel_sizes"))) {
      return {};
    }
  }
  return of_data(op, of);
}

Range of_cast(const Op& op, const RangeOf& of) {
  return op.results[0]->type.dtype == DType::Bool ? Range{} : of(op.input("x"));
}

Range of_position(const Op& op, const RangeOf&) {
  const std::optional<double> count = terms_reduced(op);
  return count ? Range::between(0, std::max(*count - 1, 0.0)) : Range{};
}

Range of_add(const Op& op, const RangeOf& of) { return plus(of(op.input("x")), of(op.input("y"))); }

Range of_sub(const Op& op, const RangeOf& of) {
  return plus(of(op.input("x")), negated(of(op.input("y"))));
}

Range of_mul(const Op& op, const RangeOf& of) {
  if (op.input("x") == op.input("y")) return of_square(op, of);
  return times(of(op.input("x")), of(op.input("y")));
}

Range of_div(const Op& op, const RangeOf& of) {
  const Range y = of(op.input("y"));
  return y.holds(0) ? Range{} : times(of(op.input("x")), reciprocal(y));
}

Range of_maximum(const Op& op, const RangeOf& of) {
  return greatest(of(op.input("x")), of(op.input("y")));
}

Range of_minimum(const Op& op, const RangeOf& of) {
  return least(of(op.input("x")), of(op.input("y")));
}

Range of_clip(const Op& op, const RangeOf& of) {
  const Range low = of(op.input("alpha"));
  const Range high = operand_or(op, of, "beta", kEndless);
  // A limit that is NaN limits nothing.
  if (low.may_be_nan || high.may_be_nan) return {};
  return least(greatest(of(op.input("x")), low), high);
}

Range of_abs(const Op& op, const RangeOf& of) { return magnitude(of(op.input("x"))); }

Range of_square(const Op& op, const RangeOf& of) {
  const Range x = magnitude(of(op.input("x")));
  return {x.low * x.low, x.high * x.high, x.is_whole, x.may_be_nan};
}

Range of_rounding(const Op& op, const RangeOf& of) {
  const Range x = of(op.input("x"));
  return {std::floor(x.low), std::ceil(x.high), true, x.may_be_nan};
}

Range of_dequantize(const Op& op, const RangeOf& of) {
  const Range steps = plus(of_data(op, of), negated(operand_or(op, of, "zero_point", 0)));
  return loosened(times(steps, of(op.input("scale"))), kApproximation);
}

Range of_relu(const Op& op, const RangeOf& of) {
  return greatest(of(op.input("x")), Range::exactly(0));
}

Range of_relu6(const Op& op, const RangeOf& of) {
  return least(of_relu(op, of), Range::exactly(6));
}

Range of_leaky_relu(const Op& op, const RangeOf& of) {
  const Range below = least(of(op.input("x")), Range::exactly(0));
  return hull(of_relu(op, of), times(below, of(op.input("alpha"))));
}

Range of_gated(const Op& op, const RangeOf& of) {
  constexpr double kDeepestDip = -0.28;  // that of SiLU
  const Range x = of(op.input("x"));
  return approximately(std::clamp(x.low, kDeepestDip, 0.0), std::max(x.high, 0.0),
                       may_not_be_finite(x));
}

Range of_softplus(const Op& op, const RangeOf& of) {
  const Range x = of_relu(op, of);
  return approximately(x.low, x.high + 0.7, x.may_be_nan);
}

Range of_exp(const Op& op, const RangeOf& of) {
  const Range x = of(op.input("x"));
  return approximately(std::exp(x.low), std::exp(x.high), x.may_be_nan);
}

Range of_log(const Op& op, const RangeOf& of) {
  const Range x = with_epsilon(op, of);
  return approximately(std::log(std::max(x.low, 0.0)), std::log(std::max(x.high, 0.0)),
                       x.may_be_nan || x.low < 0);
}

Range of_sqrt(const Op& op, const RangeOf& of) {
  const Range x = with_epsilon(op, of);
  return approximately(std::sqrt(std::max(x.low, 0.0)), std::sqrt(std::max(x.high, 0.0)),
                       x.may_be_nan || x.low < 0);
}

Range of_rsqrt(const Op& op, const RangeOf& of) { return reciprocal(of_sqrt(op, of)); }

Range of_inverse(const Op& op, const RangeOf& of) { return reciprocal(with_epsilon(op, of)); }

Range within_one(const Op& op, const RangeOf& of) {
  const bool makes_nan = has_trait(op, Trait::MakesNan) && any_float_may_not_be_finite(op, of);
  return {-1, 1, false, makes_nan || of(op.input("x")).may_be_nan};
}

Range zero_to_one(const Op& op, const RangeOf& of) {
  return {0, 1, false, within_one(op, of).may_be_nan};
}

Range of_sum(const Op& op, const RangeOf& of) {
  const std::optional<double> count = terms_reduced(op);
  return count ? summed(of(op.input("x")), *count) : Range{};
}

Range of_mean(const Op& op, const RangeOf& of) {
  double count = terms_reduced(op).value_or(0);
  if (count == 0) return {};
  if (op.has("kernel_sizes")) {
    if (of_extreme(op, of).may_be_infinite()) return {};
    count = static_cast<double>(element_count(op.integers("kernel_sizes")));
  }
  const Range sum = summed(of(op.input("x")), count);
  if (sum.peak() > kFloatMax) return {sum.low, sum.high, false, sum.may_be_nan};
  return approximately(sum.low / count, sum.high / count, sum.may_be_nan);
}

Range of_product(const Op& op, const RangeOf& of) {
  const ValuePtr& other = op.input(op.has("weight") ? "weight" : "y");
  const Shape& shape = op.shape("x");
  if (!is_static(shape) || !is_static(shape_of(other)) || count_of(other) == 0) return {};
  const bool is_transposed = op.has("transpose_x") && op.flag("transpose_x") && shape.size() > 1;
  std::int64_t depth = shape[shape.size() - (is_transposed ? 2 : 1)];
  const bool is_window = has_trait(op, Trait::Spatial);
  if (is_window) depth = shape[1] * element_count(Dims(shape_of(other)).subspan(2));
  Range term = times(hull(of(op.input("x")), Range::exactly(0)), of(other));
  // A transformed convolution cancels terms, so its error has either sign, and is no whole number.
  if (is_window) term = loosened({-term.peak(), term.peak(), false, term.may_be_nan}, 0x1p-10);
  const Range bias = hull(operand_or(op, of, "bias", 0), Range::exactly(0));
  const auto count = static_cast<double>(depth);
  const Range sum = loosened(plus(summed(term, count), bias), (count + 2) * kRounding);
  return is_window && sum.peak() > kFloatMax / 1024 ? Range{} : sum;
}

Range of_softmax(const Op& op, const RangeOf& of) {
  const bool is_guarded = op.has("zero_masked_rows") && op.flag("zero_masked_rows");
  const bool is_safe = !op.has("mask") && !may_not_be_finite(of(op.input("x")));
  return approximately(0, 1, !is_guarded && !is_safe);
}

Range of_log_softmax(const Op& op, const RangeOf& of) {
  const Range x = of(op.input("x"));
  const std::optional<double> count = terms_reduced(op);
  if (!count || may_not_be_finite(x)) return {.high = 0};
  return approximately(x.low - x.high - std::log(*count + 1), 0, false);
}

Range of_attention(const Op& op, const RangeOf& of) {
  const Shape& shape = op.shape("value");
  if (!is_static(shape)) return {};
  const double keys = std::max(static_cast<double>(shape[shape.size() - 2]), 1.0);
  const Range sum = summed(of(op.input("value")), keys);
  if (sum.peak() > kFloatMax) return {};
  return loosened({sum.low / keys, sum.high / keys}, kApproximation + keys * kRounding);
}

Range of_rotation(const Op& op, const RangeOf& of) {
  const Range x = of(op.input("x"));
  const Range across = times(x, of(op.input("sin")));
  const Range turned = plus(times(x, of(op.input("cos"))), hull(across, negated(across)));
  if (turned.peak() > kFloatMax / 2) return {};
  return hull(x, approximately(-turned.peak(), turned.peak(), turned.may_be_nan));
}

Range of_norm(const Op& op, const RangeOf& of) {
  const Shape& shape = op.shape("x");
  // Without an epsilon, squares that underflow leave nothing to divide by.
  if (!is_static(shape) || !(of(op.input("epsilon")).low >= kFlushed)) return {};
  const auto count = static_cast<double>(
      count_along(shape, op.has("axes") ? axes_of(op) : spatial_axes(shape.size())));
  const double reach = std::sqrt(count) * (1 + kApproximation + count * kRounding);
  const Range x = of(op.input("x"));
  const Range unit = {-reach, reach, false, x.may_be_nan || x.peak() * reach > 1e18};
  const Range scaled = times(unit, operand_or(op, of, "gamma", 1));
  return plus(scaled, operand_or(op, of, "beta", 0));
}

}  // namespace aneext::mil::ops::range
