#include <algorithm>
#include <cstdint>
#include <string>

#include "compiler/lower/lowering.hpp"

namespace aneext::compiler {
namespace {

// One direction of a recurrent layer, step by step.
class Unroller {
 public:
  Unroller(Lowering& engine, const Op& op, const std::string& suffix)
      : engine_(engine), op_(op), suffix_(suffix), size_(op.shape("weight_hh")[1]) {
    const std::int64_t first = suffix.empty() ? 0 : size_;
    h = engine.slice(op.input("initial_h"), 1, first, size_);
    if (op.has("initial_c")) c = engine.slice(op.input("initial_c"), 1, first, size_);
    splits_bias_ = op.has("input_bias") || (op.kind == "gru" && op.flag("reset_after"));
  }

  /// Gives every step's output, and leaves the last state in `h` and `c`.
  ValuePtr run() {
    const Shape& shape = op_.shape("x");
    const ValuePtr shares =
        linear(op_.input("x"), op_.input("weight_ih" + suffix_),
               op_.input_or_null(splits_bias_ ? "input_bias" : "bias" + suffix_));
    const bool backward = !suffix_.empty() || op_.text("direction") == "reverse";
    Values outputs;
    for (std::int64_t i = 0; i < shape[0]; ++i) {
      const ValuePtr share = engine_.slice(shares, 0, backward ? shape[0] - 1 - i : i, 1);
      step(engine_.reshape(share, {shape[1], shape_of(shares)[2]}));
      outputs.push_back(engine_.reshape(h, {1, shape[1], size_}));
    }
    if (!op_.flag("output_sequence")) return outputs.back();
    if (!suffix_.empty()) std::ranges::reverse(outputs);
    return engine_.concat(outputs, 0);
  }

  ValuePtr h;
  ValuePtr c;

 private:
  ValuePtr linear(const ValuePtr& x, const ValuePtr& weight, const ValuePtr& bias) {
    Op product{"linear", {{"x", x}, {"weight", weight}}};
    if (bias) product.set({"bias", bias});
    return engine_.emit(product.kind, product.args);
  }

  ValuePtr gate(const ValuePtr& gates, std::size_t axis, std::int64_t index) {
    return gates ? engine_.slice(gates, axis, index * size_, size_) : nullptr;
  }

  ValuePtr activate(const char* parameter, const ValuePtr& x) {
    const std::string& name = op_.text(parameter);
    if (name != "sigmoid" && name != "tanh" && name != "relu")
      refuse(Rule::MissingOps, "the engine has no ", op_.kind, " with ", name);
    return engine_.apply(name, x);
  }

  void step(const ValuePtr& share) {
    const ValuePtr& weight = op_.input("weight_hh" + suffix_);
    if (op_.kind == "gru") return step_gru(share, weight);
    const ValuePtr sums = engine_.add(share, linear(h, weight, nullptr));
    if (op_.kind == "rnn") {
      h = activate("activation", sums);
      return;
    }
    // Input, forget and output gates, then the candidate.
    const ValuePtr gates = activate("recurrent_activation", engine_.slice(sums, 1, 0, 3 * size_));
    const ValuePtr added =
        engine_.mul(gate(gates, 1, 0), activate("cell_activation", gate(sums, 1, 3)));
    c = engine_.add(engine_.mul(gate(gates, 1, 1), c), added);
    h = engine_.mul(gate(gates, 1, 2), activate("activation", c));
  }

  // Reset gate, candidate, update gate.
  void step_gru(const ValuePtr& share, const ValuePtr& weight) {
    const ValuePtr bias = splits_bias_ ? op_.input_or_null("bias") : nullptr;
    const auto from = [&](const ValuePtr& state, std::int64_t index) {
      return linear(state, gate(weight, 0, index), gate(bias, 0, index));
    };
    const ValuePtr reset =
        activate("recurrent_activation", engine_.add(gate(share, 1, 0), from(h, 0)));
    const ValuePtr update =
        activate("recurrent_activation", engine_.add(gate(share, 1, 2), from(h, 2)));
    const ValuePtr kept =
        op_.flag("reset_after") ? engine_.mul(reset, from(h, 1)) : from(engine_.mul(reset, h), 1);
    const ValuePtr candidate = activate("activation", engine_.add(gate(share, 1, 1), kept));
    h = engine_.add(candidate, engine_.mul(update, engine_.sub(h, candidate)));
  }

  Lowering& engine_;
  const Op& op_;
  std::string suffix_;
  std::int64_t size_;
  bool splits_bias_ = false;
};

Values lower_recurrent(Lowering& engine, const Op& op) {
  constexpr std::int64_t kMaxSteps = 16;
  if (op.shape("x")[0] > kMaxSteps) {
    refuse(Rule::MissingOps, "the engine has no ", op.kind, ", and one of over ", kMaxSteps,
           " steps is not unrolled");
  }
  if (op.has("peephole") || op.has("peephole_back") || op.has("clip")) {
    refuse(Rule::MissingOps,
           "the engine has no lstm, and one with peepholes or a clip is not unrolled");
  }
  Unroller forward(engine, op, "");
  Values results = {forward.run(), forward.h, forward.c};
  if (op.text("direction") == "bidirectional") {
    Unroller back(engine, op, "_back");
    results = {engine.concat({results[0], back.run()}, 2), engine.concat({forward.h, back.h}, 1),
               engine.concat({forward.c, back.c}, 1)};
  }
  results.resize(op.results.size());
  return results;
}

}  // namespace

void add_recurrent_rewrites(EngineOps& table) {
  table["lstm"] = table["gru"] =
      table["rnn"] = {Rule::MissingOps, lower_recurrent, "its steps, one after another"};
}

}  // namespace aneext::compiler
