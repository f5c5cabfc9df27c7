#include <string>
#include <string_view>

#include "compiler/lower/lowering.hpp"

namespace aneext::compiler {
namespace {

ValuePtr affine_of(Lowering& engine, const Op& op) {
  return engine.add(engine.mul(op.input("x"), op.input("alpha")), op.input("beta"));
}

ValuePtr per_channel(Lowering& engine, const Op& op, const char* name) {
  return engine.along(op.input(name), 1, op.type("x").rank());
}

ValuePtr leaky(Lowering& engine, const ValuePtr& x, const ValuePtr& slope) {
  return engine.add(engine.apply("relu", x), engine.mul(engine.apply("minimum", x, 0.0), slope));
}

Values lower_silu(Lowering& engine, const Op& op) {
  const ValuePtr half = engine.scale(op.input("x"), 0.5);
  return {engine.mul(half, engine.apply("add", engine.apply("tanh", half), 1))};
}

// Near zero, where most activations lie, the error of a table then shrinks with x.
Values lower_gelu(Lowering& engine, const Op& op) {
  const ValuePtr& x = op.input("x");
  const std::string& mode = op.text("mode");
  ValuePtr inner;
  if (mode == "SIGMOID_APPROXIMATION") {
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
  return {engine.add(engine.apply("relu", x), engine.apply("log", engine.apply("add", tail, 1)))};
}

Values lower_softplus_parametric(Lowering& engine, const Op& op) {
  const ValuePtr inner = engine.mul(op.input("x"), per_channel(engine, op, "beta"));
  return {engine.mul(engine.apply("softplus", inner), per_channel(engine, op, "alpha"))};
}

}  // namespace

void add_activation_rewrites(EngineOps& table) {
  for (const char* kind : {"relu", "relu6", "leaky_relu", "elu", "sigmoid", "tanh", "softsign"}) {
    table[kind] = {Rule::Layers, keep_native};
  }
  table["gelu"] = {Rule::ActivationTables, lower_gelu,
                   "its tanh form, which is more accurate than the engine's table"};
  table["silu"] = {Rule::Silu, lower_silu, "x/2 * (1 + tanh(x/2)), which is accurate near zero"};
  table["softplus"] = {Rule::Softplus, lower_softplus,
                       "max(x, 0) + log(1 + exp(-|x|)), which holds for large x"};
  table["softplus_parametric"] = {Rule::Softplus, lower_softplus_parametric,
                                  "a softplus that holds for large x"};

  constexpr std::string_view kSimpler = "simpler elementwise ops";
  table["prelu"] = {Rule::Layers,
                    [](Lowering& engine, const Op& op) -> Values {
                      return {leaky(engine, op.input("x"), per_channel(engine, op, "alpha"))};
                    },
                    kSimpler};
  table["clamped_relu"] = {
      Rule::Layers,
      [](Lowering& engine, const Op& op) -> Values {
        return {engine.apply("minimum", leaky(engine, op.input("x"), op.input("alpha")),
                             op.input("beta"))};
      },
      kSimpler};
  table["threshold"] = {Rule::Layers,
                        [](Lowering& engine, const Op& op) -> Values {
                          return {engine.apply("maximum", op.input("x"), op.input("alpha"))};
                        },
                        kSimpler};
  table["thresholded_relu"] = {
      Rule::Layers,
      [](Lowering& engine, const Op& op) -> Values {
        const ValuePtr& x = op.input("x");
        return {engine.select(engine.apply("greater_equal", x, op.input("alpha")), x,
                              engine.scalar(x, 0))};
      },
      kSimpler};
  table["linear_activation"] = {
      Rule::Layers,
      [](Lowering& engine, const Op& op) -> Values { return {affine_of(engine, op)}; }, kSimpler};
  table["sigmoid_hard"] = {Rule::Layers,
                           [](Lowering& engine, const Op& op) -> Values {
                             return {engine.clip(affine_of(engine, op), 0, 1)};
                           },
                           kSimpler};
  table["scaled_tanh"] = {Rule::Layers,
                          [](Lowering& engine, const Op& op) -> Values {
                            const ValuePtr inner = engine.mul(op.input("x"), op.input("beta"));
                            return {engine.mul(engine.apply("tanh", inner), op.input("alpha"))};
                          },
                          kSimpler};
}

}  // namespace aneext::compiler
