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
  constexpr Parameter kX = tensor("x", Float);
  constexpr Parameter kNumbers = tensor("x", Number);
  constexpr Parameter kAlpha = scalar("alpha", Number);
  constexpr Parameter kBeta = scalar("beta", Number);
  for (const char* name :
       {"acos", "asin",     "atan",     "atanh", "ceil",  "cos",     "cosh", "erf",
        "exp",  "floor",    "relu",     "relu6", "round", "sigmoid", "silu", "sin",
        "sinh", "softplus", "softsign", "sqrt",  "tan",   "tanh"}) {
    add_row(table, name, {kX}, same_as_x);
  }
  for (const char* name : {"abs", "exp2", "sign", "square"}) {
    add_row(table, name, {kNumbers}, same_as_x);
  }
  for (const char* name : {"elu", "leaky_relu", "thresholded_relu"}) {
    add_row(table, name, {kX, kAlpha}, same_as_x);
  }
  for (const char* name : {"clamped_relu", "linear_activation", "scaled_tanh", "sigmoid_hard"}) {
    add_row(table, name, {kX, kAlpha, kBeta}, same_as_x);
  }
  add_row(table, "clip", {kNumbers, kAlpha, kBeta}, infer_bounded);
  add_row(table, "threshold", {kNumbers, kAlpha}, infer_bounded);
  add_row(table, "inverse",
          {kX, scalar("epsilon", Float, [](const Op& op) { return float_like_x(op, 1e-4); })},
          same_as_x);
  add_row(table, "log",
          {kX, scalar("epsilon", Float, [](const Op& op) { return float_like_x(op, 1e-45); })},
          same_as_x);
  add_row(table, "rsqrt",
          {kX, scalar("epsilon", Float, [](const Op& op) { return float_like_x(op, 1e-12); })},
          same_as_x);
  add_row(table, "gelu", {kX, scalar("mode", Text, [](const Op&) { return text_value("EXACT"); })},
          infer_gelu);
  add_row(table, "prelu", {kX, tensor("alpha", Float)}, infer_channel_activation);
  add_row(table, "softplus_parametric", {kX, tensor("alpha", Float), tensor("beta", Float)},
          infer_channel_activation);
  add_row(table, "cast", {tensor("x", Tensor), scalar("dtype", Text)}, infer_cast);

  for (const char* name :
       {"add", "floor_div", "maximum", "minimum", "mod", "mul", "pow", "real_div", "sub"}) {
    add_row(table, name, {kNumbers, tensor("y", Number)}, infer_arithmetic);
  }
  for (const char* name :
       {"equal", "greater", "greater_equal", "less", "less_equal", "not_equal"}) {
    add_row(table, name, {tensor("x", Tensor), tensor("y", Tensor)}, infer_comparison);
  }
  for (const char* name : {"logical_and", "logical_or", "logical_xor"}) {
    add_row(table, name, {tensor("x", Bool), tensor("y", Bool)}, infer_comparison);
  }
  add_row(table, "logical_not", {tensor("x", Bool)}, same_as_x);
  add_row(table, "select", {tensor("cond", Bool), tensor("a", Tensor), tensor("b", Tensor)},
          infer_select);
}

}  // namespace aneext::mil::ops
