#include "mil/ops/schema.hpp"

namespace aneext::mil::ops {
namespace {

void expect_activations(const Op& op) {
  for (const char* name : {"activation", "recurrent_activation", "cell_activation"}) {
    expect_choice(
        op, name,
        {"sigmoid", "tanh", "relu", "linear", "scaled_tanh", "sigmoid_hard", "hard_sigmoid"});
  }
}

/// The sequence of outputs, then `states` final states.
Types recurrent_types(const Op& op, std::int64_t gates, std::size_t states) {
  expect_activations(op);
  const Shape& x = ranked(op, "x", 3);
  if (x[0] == 0) fail("the sequence is empty");
  const std::int64_t hidden = ranked(op, "weight_hh", 2)[1];
  const std::int64_t rows = dim_product(gates, hidden);
  const std::int64_t width = dim_product(op.text("direction") == "bidirectional" ? 2 : 1, hidden);
  for (const char* name : {"weight_ih", "weight_ih_back"}) expect_shape(op, name, {rows, x[2]});
  for (const char* name : {"weight_hh", "weight_hh_back"}) expect_shape(op, name, {rows, hidden});
  for (const char* name : {"bias", "bias_back", "input_bias"}) expect_shape(op, name, {rows});
  for (const char* name : {"peephole", "peephole_back"})
    expect_shape(op, name, {dim_product(3, hidden)});
  for (const char* name : {"initial_h", "initial_c"}) expect_shape(op, name, {x[1], width});
  Types types = like_x(op, {op.flag("output_sequence") ? x[0] : 1, x[1], width});
  types.insert(types.end(), states, {op.type("x").dtype, {x[1], width}});
  return types;
}

Types infer_one_way(const Op& op) {
  expect_choice(op, "direction", {"forward", "reverse"});
  return recurrent_types(op, op.kind == "gru" ? 3 : 1, 1);
}

Types infer_lstm(const Op& op) {
  expect_choice(op, "direction", {"forward", "reverse", "bidirectional"});
  if (op.text("direction") == "bidirectional" &&
      !(op.has("weight_ih_back") && op.has("weight_hh_back"))) {
    fail("a bidirectional lstm needs \"weight_ih_back\" and \"weight_hh_back\"");
  }
  return recurrent_types(op, 4, 2);
}

}  // namespace

void add_recurrent_ops(Table& table) {
  constexpr Parameter kX = data("x", Float);
  constexpr Parameter kH = data("initial_h", Float);
  constexpr Parameter kInputWeight = data("weight_ih", Float);
  constexpr Parameter kHiddenWeight = data("weight_hh", Float);
  constexpr Parameter kBias = omissible(data("bias", Float));
  constexpr Parameter kSequence = option("output_sequence", Bool, false);
  constexpr Parameter kActivation = option("activation", Text, "tanh");
  constexpr Parameter kDirection = option("direction", Text, "forward");
  constexpr Parameter kGate = option("recurrent_activation", Text, "sigmoid");
  table.add("rnn", Contracts | MakesNan, range::of_type,
            {kX, kH, kInputWeight, kHiddenWeight, kBias, kDirection, kSequence, kActivation},
            infer_one_way);
  table.add("gru", Contracts | MakesNan, range::of_type,
            {kX, kH, kInputWeight, kHiddenWeight, kBias, kDirection, kSequence, kGate, kActivation,
             option("reset_after", Bool, false), omissible(data("input_bias", Float))},
            infer_one_way);
  table.add(
      "lstm", Contracts | MakesNan, range::of_type,
      {kX, kH, data("initial_c", Float), kInputWeight, kHiddenWeight, kBias,
       omissible(data("peephole", Float)), omissible(data("weight_ih_back", Float)),
       omissible(data("weight_hh_back", Float)), omissible(data("bias_back", Float)),
       omissible(data("peephole_back", Float)), kDirection, kSequence, kGate,
       option("cell_activation", Text, "tanh"), kActivation, omissible(coefficient("clip", Float))},
      infer_lstm);
}

}  // namespace aneext::mil::ops
