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
  constexpr Parameter kX = tensor("x", Float, Data);
  constexpr Parameter kNumbers = tensor("x", Number, Data);
  constexpr Parameter kAlpha = scalar("alpha", Number, Coefficient);
  constexpr Parameter kBeta = scalar("beta", Number, Coefficient);
  add_row(table, "atan ceil cosh exp floor relu6 round sinh softplus", Elementwise, {kX},
          same_as_x);
  add_row(table, "acos asin atanh sqrt tan", Elementwise | MakesNan, {kX}, same_as_x);
  add_row(table, "erf sigmoid tanh", Elementwise | WithinOne, {kX}, same_as_x);
  add_row(table, "cos sin softsign", Elementwise | MakesNan | WithinOne, {kX}, same_as_x);
  add_row(table, "relu", Elementwise | WithinData, {kX}, same_as_x);
  add_row(table, "silu", Elementwise | MakesNan | WithinData, {kX}, same_as_x);
  add_row(table, "exp2 sign square", Elementwise, {kNumbers}, same_as_x);
  add_row(table, "abs", Elementwise | WithinData, {kNumbers}, same_as_x);
  add_row(table, "elu leaky_relu", Elementwise | MakesNan, {kX, kAlpha}, same_as_x);
  add_row(table, "thresholded_relu", Elementwise | WithinData, {kX, kAlpha}, same_as_x);
  add_row(table, "clamped_relu linear_activation scaled_tanh", Elementwise | MakesNan,
          {kX, kAlpha, kBeta}, same_as_x);
  add_row(table, "sigmoid_hard", Elementwise | MakesNan | WithinOne, {kX, kAlpha, kBeta},
          same_as_x);
  add_row(table, "clip", Elementwise, {kNumbers, kAlpha, kBeta}, infer_bounded);
  add_row(table, "threshold", Elementwise, {kNumbers, kAlpha}, infer_bounded);
  add_row(table, "inverse", Elementwise,
          {kX, scalar("epsilon", Float, Coefficient,
                      [](const Op& op) { return float_like_x(op, 1e-4); })},
          same_as_x);
  add_row(table, "log", Elementwise,
          {kX, scalar("epsilon", Float, Coefficient,
                      [](const Op& op) { return float_like_x(op, 1e-45); })},
          same_as_x);
  add_row(table, "rsqrt", Elementwise | MakesNan,
          {kX, scalar("epsilon", Float, Coefficient,
                      [](const Op& op) { return float_like_x(op, 1e-12); })},
          same_as_x);
  add_row(table, "gelu", Elementwise | MakesNan | WithinData,
          {kX, scalar("mode", Text, Option, [](const Op&) { return text_value("EXACT"); })},
          infer_gelu);
  add_row(table, "prelu", Spatial | MakesNan, {kX, tensor("alpha", Float, Data)},
          infer_channel_activation);
  add_row(table, "softplus_parametric", Spatial | MakesNan,
          {kX, tensor("alpha", Float, Data), tensor("beta", Float, Data)},
          infer_channel_activation);
  add_row(table, "cast", Elementwise | MovesData,
          {tensor("x", Tensor, Data), scalar("dtype", Text, Option)}, infer_cast);

  add_row(table, "add floor_div mod mul pow real_div sub", Elementwise | MakesNan,
          {kNumbers, tensor("y", Number, Data)}, infer_arithmetic);
  add_row(table, "maximum minimum", Elementwise | WithinData, {kNumbers, tensor("y", Number, Data)},
          infer_arithmetic);
  add_row(table, "equal greater greater_equal less less_equal not_equal", Elementwise,
          {tensor("x", Tensor, Data), tensor("y", Tensor, Data)}, infer_comparison);
  add_row(table, "logical_and logical_or logical_xor", Elementwise,
          {tensor("x", Bool, Data), tensor("y", Bool, Data)}, infer_comparison);
  add_row(table, "logical_not", Elementwise, {tensor("x", Bool, Data)}, same_as_x);
  add_row(table, "select", Elementwise,
          {tensor("cond", Bool, Condition), tensor("a", Tensor, Data), tensor("b", Tensor, Data)},
          infer_select);
}

}  // namespace aneext::mil::ops
