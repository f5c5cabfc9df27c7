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

ValuePtr tanh_default(const Op&) { return text_value("tanh"); }

}  // namespace

void add_recurrent_ops(Table& table) {
  constexpr Parameter kX = tensor("x", Float, Data);
  constexpr Parameter kH = tensor("initial_h", Float, Data);
  constexpr Parameter kInputWeight = tensor("weight_ih", Float, Data);
  constexpr Parameter kHiddenWeight = tensor("weight_hh", Float, Data);
  constexpr Parameter kBias = omissible(tensor("bias", Float, Data));
  constexpr Parameter kSequence = scalar("output_sequence", Bool, Option, no);
  constexpr Parameter kActivation = scalar("activation", Text, Option, tanh_default);
  const Parameter direction =
      scalar("direction", Text, Option, [](const Op&) { return text_value("forward"); });
  const Parameter gate =
      scalar("recurrent_activation", Text, Option, [](const Op&) { return text_value("sigmoid"); });
  add_row(table, "rnn", Contracts | MakesNan,
          {kX, kH, kInputWeight, kHiddenWeight, kBias, direction, kSequence, kActivation},
          infer_one_way);
  add_row(table, "gru", Contracts | MakesNan,
          {kX, kH, kInputWeight, kHiddenWeight, kBias, direction, kSequence, gate, kActivation,
           scalar("reset_after", Bool, Option, no), omissible(tensor("input_bias", Float, Data))},
          infer_one_way);
  add_row(
      table, "lstm", Contracts | MakesNan,
      {kX, kH, tensor("initial_c", Float, Data), kInputWeight, kHiddenWeight, kBias,
       omissible(tensor("peephole", Float, Data)), omissible(tensor("weight_ih_back", Float, Data)),
       omissible(tensor("weight_hh_back", Float, Data)),
       omissible(tensor("bias_back", Float, Data)), omissible(tensor("peephole_back", Float, Data)),
       direction, kSequence, gate, scalar("cell_activation", Text, Option, tanh_default),
       kActivation, omissible(scalar("clip", Float, Coefficient))},
      infer_lstm);
}

}  // namespace aneext::mil::ops
