#include <string_view>

#include "compiler/lower/lowering.hpp"
#include "compiler/lower/series.hpp"

namespace aneext::compiler {
namespace {

ValuePtr per_channel(Lowering& engine, const Op& op, const char* name) {
  return engine.along(op.input(name), 1, op.type("x").rank());
}

ValuePtr leaky(Lowering& engine, const ValuePtr& x, const ValuePtr& slope) {
  return engine.add(engine.apply("relu", x), engine.mul(engine.apply("minimum", x, 0.0), slope));
}

Values lower_silu(Lowering& engine, const Op& op) {
  if (engine.takes_table(op)) return keep_native(engine, op);
  engine.note(Rule::Silu, "it becomes x/2 * (1 + tanh(x/2)), which is accurate near zero");
  const ValuePtr half = engine.scale(op.input("x"), 0.5);
  return {engine.mul(half, engine.apply("add", engine.apply("tanh", half), 1))};
}

// x/2 * (1 + tanh(...)). The factor x shrinks the error of the engine's tanh table near zero, where
// most activations lie.
Values lower_gelu(Lowering& engine, const Op& op) {
  const ValuePtr& x = op.input("x");
  const bool is_sigmoid = op.text("mode") == "SIGMOID_APPROXIMATION";
  if (!is_sigmoid && engine.takes_table(op)) return keep_native(engine, op);
  engine.note(Rule::ActivationTables,
              "it becomes its tanh form, which is more accurate than the engine's table");
  ValuePtr inner;
  if (is_sigmoid) {
    inner = engine.scale(x, 1.702 / 2);
  } else {
    const ValuePtr cubic = engine.mul(engine.scale(x, 0.0356774), x);
    inner = engine.mul(x, engine.apply("add", cubic, 0.7978846));
  }
  return {engine.mul(engine.scale(x, 0.5), engine.apply("add", engine.apply("tanh", inner), 1))};
}

Values lower_softplus(Lowering& engine, const Op& op) {
  const ValuePtr& x = op.input("x");
  const ValuePtr tail = engine.apply("exp", engine.scale(engine.apply("abs", x), -1));
  // 1 + tail would round a small tail away. This is log(1 + tail) / tail, to 0.07%.
  const ValuePtr ratio = polynomial(engine, tail, {-0.07389, 0.25183, -0.48463, 0.99957});
  return {engine.add(engine.apply("relu", x), engine.mul(tail, ratio))};
}

Values lower_softplus_parametric(Lowering& engine, const Op& op) {
  const ValuePtr inner = engine.mul(op.input("x"), per_channel(engine, op, "beta"));
  return {engine.mul(engine.apply("softplus", inner), per_channel(engine, op, "alpha"))};
}

Values lower_prelu(Lowering& engine, const Op& op) {
  return {leaky(engine, op.input("x"), per_channel(engine, op, "alpha"))};
}

Values lower_clamped_relu(Lowering& engine, const Op& op) {
  const ValuePtr unclamped = leaky(engine, op.input("x"), op.input("alpha"));
  return {engine.apply("minimum", unclamped, op.input("beta"))};
}

Values lower_threshold(Lowering& engine, const Op& op) {
  return {engine.apply("maximum", op.input("x"), op.input("alpha"))};
}

Values lower_thresholded_relu(Lowering& engine, const Op& op) {
  const ValuePtr& x = op.input("x");
  const ValuePtr is_kept = engine.apply("greater_equal", x, op.input("alpha"));
  return {engine.select(is_kept, x, engine.scalar(x, 0))};
}

Values lower_linear_activation(Lowering& engine, const Op& op) {
  return {engine.add(engine.mul(op.input("x"), op.input("alpha")), op.input("beta"))};
}

Values lower_sigmoid_hard(Lowering& engine, const Op& op) {
  return {engine.clip(lower_linear_activation(engine, op)[0], 0, 1)};
}

Values lower_scaled_tanh(Lowering& engine, const Op& op) {
  const ValuePtr inner = engine.mul(op.input("x"), op.input("beta"));
  return {engine.mul(engine.apply("tanh", inner), op.input("alpha"))};
}

}  // namespace

void add_activation_rewrites(EngineOps& table) {
  for (const char* kind : {"relu", "relu6", "leaky_relu", "elu", "sigmoid", "tanh", "softsign"}) {
    table[kind] = {Rule::Layers, keep_native};
  }
  table["gelu"] = {Rule::ActivationTables, lower_gelu};
  table["silu"] = {Rule::Silu, lower_silu};
  table["softplus"] = {Rule::Softplus, lower_softplus,
                       "max(x, 0) + log(1 + exp(-|x|)), which holds for large x"};
  table["softplus_parametric"] = {Rule::Softplus, lower_softplus_parametric,
                                  "a softplus that holds for large x"};

  constexpr std::string_view kSimpler = "simpler elementwise ops";
  table["prelu"] = {Rule::Layers, lower_prelu, kSimpler};
  table["clamped_relu"] = {Rule::Layers, lower_clamped_relu, kSimpler};
  table["threshold"] = {Rule::Layers, lower_threshold, kSimpler};
  table["thresholded_relu"] = {Rule::Layers, lower_thresholded_relu, kSimpler};
  table["linear_activation"] = {Rule::Layers, lower_linear_activation, kSimpler};
  table["sigmoid_hard"] = {Rule::Layers, lower_sigmoid_hard, kSimpler};
  table["scaled_tanh"] = {Rule::Layers, lower_scaled_tanh, kSimpler};
}

}  // namespace aneext::compiler
