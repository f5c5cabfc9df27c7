#include "core/limits.hpp"
#include "mil/ops/schema.hpp"

namespace aneext::mil::ops {
namespace {

Shape operands_shape(const Op& op) {
  expect_same_dtype(op, "y", "x");
  return broadcast_shapes(op.shape("x"), op.shape("y"));
}

Types infer_arithmetic(const Op& op) { return like_x(op, operands_shape(op)); }
Types infer_comparison(const Op& op) { return {{DType::Bool, operands_shape(op)}}; }
Types infer_cast(const Op& op) { return {{dtype_argument(op, "dtype"), op.shape("x")}}; }

Types infer_select(const Op& op) {
  expect_same_dtype(op, "b", "a");
  return {{op.type("a").dtype,
           broadcast_shapes(op.shape("cond"), broadcast_shapes(op.shape("a"), op.shape("b")))}};
}

Types infer_bounded(const Op& op) {
  // A bound that lies beyond all of x's type, on its own side, changes nothing.
  const auto is_open = [&](std::string_view name, bool is_upper) {
    if (is_float(op.type("x").dtype) || op.known(name) == nullptr) return false;
    const IntegerRange range = integer_range(op.type("x").dtype);
    return is_upper ? op.number(name) >= static_cast<double>(range.max)
                    : op.number(name) <= static_cast<double>(range.min);
  };
  if (!is_open("alpha", false)) expect_element_of_x(op, "alpha");
  if (!is_open("beta", true)) expect_element_of_x(op, "beta");
  return same_as_x(op);
}

Types infer_gelu(const Op& op) {
  expect_choice(op, "mode", {"EXACT", "TANH_APPROXIMATION", "SIGMOID_APPROXIMATION"});
  return same_as_x(op);
}

Types infer_channel_activation(const Op& op) {
  const std::int64_t channels = ranked(op, "x", 2, limits::kRank)[1];
  expect_shape(op, "alpha", {channels});
  expect_shape(op, "beta", {channels});
  return same_as_x(op);
}

}  // namespace

void add_elementwise_ops(Table& table) {
  constexpr Parameter kX = data("x", Float);
  constexpr Parameter kNumbers = data("x", Number);
  constexpr Parameter kAlpha = coefficient("alpha", Number);
  constexpr Parameter kBeta = coefficient("beta", Number);
  table.add("atan cosh sinh", Elementwise, range::of_type, {kX}, same_as_x);
  table.add("ceil floor round", Elementwise, range::of_rounding, {kX}, same_as_x);
  table.add("exp", Elementwise, range::of_exp, {kX}, same_as_x);
  table.add("relu6", Elementwise, range::of_relu6, {kX}, same_as_x);
  table.add("softplus", Elementwise, range::of_softplus, {kX}, same_as_x);
  table.add("acos asin atanh tan", Elementwise | MakesNan, range::of_type, {kX}, same_as_x);
  table.add("sqrt", Elementwise | MakesNan, range::of_sqrt, {kX}, same_as_x);
  table.add("erf tanh", Elementwise, range::within_one, {kX}, same_as_x);
  table.add("sigmoid", Elementwise, range::zero_to_one, {kX}, same_as_x);
  table.add("cos sin softsign", Elementwise | MakesNan, range::within_one, {kX}, same_as_x);
  table.add("relu", Elementwise | WithinData, range::of_relu, {kX}, same_as_x);
  table.add("silu", Elementwise | MakesNan | WithinData, range::of_gated, {kX}, same_as_x);
  table.add("exp2", Elementwise, range::of_type, {kNumbers}, same_as_x);
  table.add("sign", Elementwise, range::within_one, {kNumbers}, same_as_x);
  table.add("square", Elementwise, range::of_square, {kNumbers}, same_as_x);
  table.add("abs", Elementwise | WithinData, range::of_abs, {kNumbers}, same_as_x);
  table.add("elu", Elementwise | MakesNan, range::of_type, {kX, kAlpha}, same_as_x);
  table.add("leaky_relu", Elementwise | MakesNan, range::of_leaky_relu, {kX, kAlpha}, same_as_x);
  table.add("thresholded_relu", Elementwise | WithinData, range::of_data_or_zero, {kX, kAlpha},
            same_as_x);
  table.add("clamped_relu linear_activation scaled_tanh", Elementwise | MakesNan, range::of_type,
            {kX, kAlpha, kBeta}, same_as_x);
  table.add("sigmoid_hard", Elementwise | MakesNan, range::zero_to_one, {kX, kAlpha, kBeta},
            same_as_x);
  table.add("clip", Elementwise, range::of_clip, {kNumbers, kAlpha, kBeta}, infer_bounded);
  table.add("threshold", Elementwise, range::of_clip, {kNumbers, kAlpha}, infer_bounded);
  table.add("inverse", Elementwise, range::of_inverse,
            {kX, coefficient("epsilon", Float, LikeX{1e-4})}, same_as_x);
  table.add("log", Elementwise, range::of_log, {kX, coefficient("epsilon", Float, LikeX{1e-45})},
            same_as_x);
  table.add("rsqrt", Elementwise | MakesNan, range::of_rsqrt,
            {kX, coefficient("epsilon", Float, LikeX{1e-12})}, same_as_x);
  table.add("gelu", Elementwise | MakesNan | WithinData, range::of_gated,
            {kX, option("mode", Text, "EXACT")}, infer_gelu);
  table.add("prelu", Spatial | MakesNan, range::of_leaky_relu, {kX, data("alpha", Float)},
            infer_channel_activation);
  table.add("softplus_parametric", Spatial | MakesNan, range::of_type,
            {kX, data("alpha", Float), data("beta", Float)}, infer_channel_activation);
  table.add("cast", Elementwise | MovesData, range::of_cast,
            {data("x", Tensor), option("dtype", Text)}, infer_cast);

  table.add("add", Elementwise | MakesNan, range::of_add, {kNumbers, data("y", Number)},
            infer_arithmetic);
  table.add("floor_div mod pow", Elementwise | MakesNan, range::of_type,
            {kNumbers, data("y", Number)}, infer_arithmetic);
  table.add("mul", Elementwise | MakesNan, range::of_mul, {kNumbers, data("y", Number)},
            infer_arithmetic);
  table.add("real_div", Elementwise | MakesNan, range::of_div, {kNumbers, data("y", Number)},
            infer_arithmetic);
  table.add("sub", Elementwise | MakesNan, range::of_sub, {kNumbers, data("y", Number)},
            infer_arithmetic);
  table.add("maximum", Elementwise | WithinData, range::of_maximum, {kNumbers, data("y", Number)},
            infer_arithmetic);
  table.add("minimum", Elementwise | WithinData, range::of_minimum, {kNumbers, data("y", Number)},
            infer_arithmetic);
  table.add("equal greater greater_equal less less_equal not_equal", Elementwise, range::of_type,
            {data("x", Tensor), data("y", Tensor)}, infer_comparison);
  table.add("logical_and logical_or logical_xor", Elementwise, range::of_type,
            {data("x", Bool), data("y", Bool)}, infer_comparison);
  table.add("logical_not", Elementwise, range::of_type, {data("x", Bool)}, same_as_x);
  table.add("select", Elementwise, range::of_data,
            {tensor("cond", Bool, Condition), data("a", Tensor), data("b", Tensor)}, infer_select);
}

}  // namespace aneext::mil::ops
