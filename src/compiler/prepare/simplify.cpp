#include <algorithm>

#include "compiler/prepare/prepare.hpp"
#include "compiler/rewrite/work.hpp"

namespace aneext::compiler {
namespace {

ValuePtr drop_empty_operands(Editor& editor, const Op& op) {
  Values values = op.inputs("values");
  const auto is_empty = [](const ValuePtr& value) { return count_of(value) == 0; };
  if (std::erase_if(values, is_empty) == 0 || values.empty()) return nullptr;
  editor.note(22, "its empty operands are left out");
  return editor.concat(values, normalize_axis(op.integer("axis"), rank_of(values[0])));
}

ValuePtr drop_replaced_operand(Editor& editor, const Op& op) {
  const Shape& shape = op.shape("x");
  if (op.known("begin") == nullptr || op.known("end") == nullptr ||
      count_of(op.input("update")) != element_count(shape) ||
      op.integers("stride") != Shape(shape.size(), 1) || element_count(shape) == 0) {
    return nullptr;
  }
  return editor.reshape(op.input("update"), shape);
}

// Exporters guard attention against rows that -inf masks whole. Bounded masks leave no such row.
// Masks are bounded only behind a product; any other guard stays, and runs on the CPU.
ValuePtr drop_nan_guard(Editor& editor, const Op& op, const ValueSet& activations) {
  const ValuePtr& x = op.input("b");
  if (!activations.contains(op.results[0].get())) return nullptr;
  const Op* test = editor.producer(op.input("cond"), "not_equal");
  if (test == nullptr || test->input("x") != x || test->input("y") != x ||
      editor.producer(x, "softmax") == nullptr || !(x->type == op.results[0]->type)) {
    return nullptr;
  }
  editor.note(31, "a guard against NaN is dropped, since the engine makes none");
  return x;
}

// The `exp` whose sum `value` is.
const Op* summed_exponential(const Editor& editor, const ValuePtr& value) {
  const Op* sum = editor.producer(value, "reduce_sum");
  return sum == nullptr ? nullptr : editor.producer(sum->input("x"), "exp");
}

ValuePtr stabilize_log(Editor& editor, const Op& op) {
  const ValuePtr& result = op.results[0];
  if (op.has("epsilon") && scalar_of(op.input("epsilon")).value_or(1) > 1e-30) return nullptr;
  if (const Op* softmax = editor.producer(op.input("x"), "softmax")) {
    const ValuePtr x = editor.cast(softmax->input("x"), result->type.dtype);
    const Axes axes = {softmax->integer("axis")};
    const ValuePtr shifted = editor.sub(x, editor.reduce("reduce_max", x, axes));
    const ValuePtr sum = editor.reduce("reduce_sum", editor.apply("exp", shifted), axes);
    editor.note(36, "the logarithm of a softmax is computed from the logits, less their maximum");
    return editor.sub(shifted, editor.apply("log", sum));
  }
  const Op* exponential = summed_exponential(editor, op.input("x"));
  if (exponential == nullptr) return nullptr;
  const Axes axes = axes_of(*editor.producer(op.input("x"), "reduce_sum"));
  const ValuePtr x = editor.cast(exponential->input("x"), result->type.dtype);
  editor.note(34, "the maximum is subtracted before exp, which overflows above 11.09");
  return editor.reshape(editor.reduce("reduce_log_sum_exp", x, axes), shape_of(result));
}

ValuePtr recognize_softmax(Editor& editor, const Op& op) {
  const Op* exponential = editor.producer(op.input("x"), "exp");
  if (exponential == nullptr || exponential != summed_exponential(editor, op.input("y"))) {
    return nullptr;
  }
  const Op& sum = *editor.producer(op.input("y"), "reduce_sum");
  const Axes axes = axes_of(sum);
  if (axes.size() != 1 || !(sum.flag("keep_dims") || axes[0] == 0)) return nullptr;
  const ValuePtr x = editor.cast(exponential->input("x"), op.results[0]->type.dtype);
  editor.note(34, "a hand-built softmax becomes the native one, which cannot overflow");
  return editor.emit("softmax", {{"x", x}, {"axis", mil::int_value(axes[0])}});
}

}  // namespace

void simplify(Code& code) {
  const ValueSet activations = find_activations(code);
  Editor::sweep(code, [&](Editor& editor, const Op& op) -> ValuePtr {
    if (op.kind == "concat") return drop_empty_operands(editor, op);
    if (op.kind == "slice_update") return drop_replaced_operand(editor, op);
    if (op.kind == "select") return drop_nan_guard(editor, op, activations);
    if (op.kind == "log") return stabilize_log(editor, op);
    if (op.kind == "real_div") return recognize_softmax(editor, op);
    if (op.kind == "reshape_like" && count_of(op.results[0]) > 0) {
      return editor.reshape(op.input("x"), shape_of(op.results[0]));
    }
    return nullptr;
  });
}

}  // namespace aneext::compiler
