#include <unordered_map>
#include <utility>

#include "compiler/rewrite/constants.hpp"
#include "compiler/segment/passes.hpp"
#include "mil/ops/axes.hpp"

namespace aneext::compiler {
namespace {

// The op that computed `value`, if only reshapes and transposes lie between.
const Op* computing_op(const Editor& editor, const ValuePtr& value) {
  const Op* op = editor.producer(value);
  while (op != nullptr && (op->kind == "reshape" || op->kind == "transpose"))
    op = editor.producer(op->input("x"));
  return op;
}

ValuePtr constant_of_shape(const ValuePtr& constant, const Shape& shape) {
  const Shape aligned = with_rank(shape_of(constant), shape.size());
  return mil::make_value(repeated(reshaped(constant->constant, aligned), shape));
}

// Lowering stores a comparison as 0 or 1, and `select` compares that again.
ValuePtr reuse_condition(Editor& editor, const Op& op) {
  const Op* stored = editor.producer(op.input("x"), "select");
  const bool is_round_trip = stored != nullptr && scalar_of(op.input("y")) == 0.5 &&
                             scalar_of(stored->input("a")) == 1.0 &&
                             scalar_of(stored->input("b")) == 0.0;
  return is_round_trip && stored->shape("cond") == shape_of(op.results[0]) ? stored->input("cond")
                                                                           : nullptr;
}

ValuePtr cure_scaling(Editor& editor, const Op& op) {
  const auto scaled = as_scaled(op);
  const Op* source = scaled ? computing_op(editor, scaled->value) : nullptr;
  if (!scaled || source == nullptr) return nullptr;
  const ValuePtr& x = scaled->value;
  if (scaled->factor == 0 && source->kind.starts_with("reduce_")) {
    editor.note(19, "a reduction times 0 fails to compile, so it becomes x - x");
    return editor.sub(x, x);
  }
  if (source->kind != "floor" && source->kind != "ceil" && source->kind != "round") return nullptr;
  editor.note(39, "a scalar factor after rounding would be dropped, so it is given the full shape");
  const ValuePtr& factor = op.input(op.input("x") == x ? "y" : "x");
  if (count_of(x) > 1) return editor.apply(op.kind, x, constant_of_shape(factor, shape_of(x)));
  const ValuePtr pair = editor.concat({x, x}, 1);
  return editor.slice(editor.apply(op.kind, pair, constant_of_shape(factor, shape_of(pair))), 1, 0,
                      1);
}

ValuePtr cure_scale_between_reshapes(Editor& editor, const Op& op) {
  constexpr std::int64_t kFewestFailingChannels = 1024;
  const Op* product = editor.producer(op.input("x"), "mul");
  if (product == nullptr) return nullptr;
  const bool factor_is_first = static_cast<bool>(product->input("x")->constant);
  const ValuePtr& factor = product->input(factor_is_first ? "x" : "y");
  const ValuePtr& x = product->input(factor_is_first ? "y" : "x");
  const std::int64_t channels = count_of(factor);
  if (!factor->constant || channels < kFewestFailingChannels ||
      shape_of(factor) != Shape{1, channels, 1, 1} || editor.producer(x, "reshape") == nullptr ||
      count_of(x) != count_of(op.results[0])) {
    return nullptr;
  }
  editor.note(19, "a scale between two reshapes fails to compile, so it comes after them");
  const Shape& shape = shape_of(op.results[0]);
  const ValuePtr full =
      mil::make_value(reshaped(constant_of_shape(factor, shape_of(x))->constant, shape));
  return editor.mul(editor.reshape(editor.producer(x)->input("x"), shape), full);
}

ValuePtr cure_slice_of_rows(Editor& editor, const Op& op) {
  Shape begin = op.integers("begin");
  Shape size = op.integers("size");
  if (begin.back() == 0) return nullptr;
  editor.note(
      41, "a slice that starts inside the last axis corrupts values, so it is taken transposed");
  const std::size_t last = size.size() - 1;
  const std::int64_t first = std::exchange(begin[last], 0);
  const std::int64_t length = std::exchange(size[last], op.shape("x")[last]);
  const ValuePtr turned =
      editor.swap_axes(editor.slice(op.input("x"), begin, size), last - 1, last);
  return editor.swap_axes(editor.slice(turned, last - 1, first, length), last - 1, last);
}

// The weights of a long softmax are so small that many are subnormal.
ValuePtr cure_small_weights(Editor& editor, const Op& op) {
  constexpr std::int64_t kShortestAffected = 256;
  constexpr double kLift = 16;
  for (const char* name : {"x", "y"}) {
    const Op* softmax = computing_op(editor, op.input(name));
    if (softmax == nullptr || softmax->kind != "softmax" ||
        softmax->shape("x")[mil::axis_of(*softmax)] < kShortestAffected) {
      continue;
    }
    editor.note(32, "this chip would flush small softmax weights to zero, so they are scaled up");
    Op product{op.kind, op.args};
    product.set({name, editor.scale(op.input(name), kLift)});
    return editor.scale(editor.emit(product.kind, product.args), 1 / kLift);
  }
  return nullptr;
}

// Each output must be computed, and by an op of its own.
void cure_outputs(Code& code) {
  std::unordered_map<const mil::Value*, const Node*> producers;
  ValueSet copies_of_inputs;
  for (const ValuePtr& param : code.params) copies_of_inputs.insert(param.get());
  for (const Node& node : code.nodes) {
    producers[node.op.results[0].get()] = &node;
    if (node.op.kind == "reshape" && copies_of_inputs.contains(node.op.input("x").get())) {
      copies_of_inputs.insert(node.op.results[0].get());
    }
  }
  ValueSet taken;
  for (ValuePtr& result : code.results) {
    if (taken.insert(result.get()).second && !copies_of_inputs.contains(result.get()) &&
        !result->constant)
      continue;
    const auto found = producers.find(result.get());
    Node copy{{"mul",
               {{"x", result}, {"y", mil::scalar_value(DType::Float16, 1)}},
               {mil::make_value(result->type)}}};
    if (found != producers.end()) {
      copy.op.origin = found->second->op.origin;
      copy.source = found->second->source;
    }
    if (copies_of_inputs.contains(result.get())) {
      code.notes.emplace_back(
          copy.source,
          Note{Verdict::Rewritten, 9,
               "an output that is an input crashes the compiler, so it is multiplied by 1"});
    }
    result = copy.op.results[0];
    code.nodes.push_back(std::move(copy));
  }
}

}  // namespace

void cure_combinations(Code& code, const Target& target) {
  Editor::sweep(code, [&](Editor& editor, const Op& op) -> ValuePtr {
    if (op.kind == "matmul" && target.flushes_subnormals) return cure_small_weights(editor, op);
    if (op.kind == "greater") return reuse_condition(editor, op);
    if (op.kind == "mul" || op.kind == "real_div") return cure_scaling(editor, op);
    if (op.kind == "reshape" && !target.scales_between_reshapes)
      return cure_scale_between_reshapes(editor, op);
    if (op.kind == "slice_by_size" && !target.slices_rows) return cure_slice_of_rows(editor, op);
    return nullptr;
  });
  cure_outputs(code);
}

}  // namespace aneext::compiler
