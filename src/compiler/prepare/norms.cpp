#include <algorithm>
#include <cmath>
#include <optional>

#include "compiler/prepare/prepare.hpp"
#include "compiler/rewrite/kinds.hpp"
#include "core/dtype.hpp"
#include "core/half.hpp"

namespace aneext::compiler {
namespace {

// factor * (the sum of the squares of the terms, and over the axes) + offset
struct SumOfSquares {
  Values terms = {};
  Axes axes = {};
  double factor = 1;
  double offset = 0;
};

// The x of x squared.
ValuePtr squared_operand(const Editor& editor, const ValuePtr& value) {
  const Op* op = editor.producer(editor.before_casts(value));
  if (op == nullptr) return nullptr;
  const bool is_square = op->kind == "square" ||
                         (op->kind == "mul" && op->input("x") == op->input("y")) ||
                         (op->kind == "pow" && scalar_of(op->input("y")) == 2.0);
  return is_square && op->shape("x") == shape_of(value) ? op->input("x") : nullptr;
}

std::optional<SumOfSquares> match_sum_of_squares(const Editor& editor, ValuePtr value) {
  constexpr int kLongestTail = 6;
  SumOfSquares sum;
  for (int step = 0; step < kLongestTail; ++step) {
    const Op* op = editor.producer(editor.before_casts(value));
    if (op == nullptr) break;
    if (op->kind == "reduce_sum" || op->kind == "reduce_mean" || op->kind == "reduce_sum_square") {
      const ValuePtr& x = op->input("x");
      sum.terms = {op->kind == "reduce_sum_square" ? x : squared_operand(editor, x)};
      sum.axes = axes_of(*op);
      if (op->kind == "reduce_mean")
        sum.factor /= static_cast<double>(count_along(shape_of(x), sum.axes));
      return sum.terms[0] && !sum.axes.empty() ? std::optional(sum) : std::nullopt;
    }
    if (const auto scaled = as_scaled(*op)) {
      sum.factor *= scaled->factor;
      value = scaled->value;
    } else if (is_reshape(*op)) {
      value = op->input("x");
    } else if (op->kind != "add") {
      break;
    } else if (const auto y = scalar_of(op->input("y"))) {
      sum.offset += sum.factor * *y;
      value = op->input("x");
    } else if (const auto x = scalar_of(op->input("x"))) {
      sum.offset += sum.factor * *x;
      value = op->input("y");
    } else {
      sum.terms = {squared_operand(editor, op->input("x")),
                   squared_operand(editor, op->input("y"))};
      return sum.terms[0] && sum.terms[1] ? std::optional(sum) : std::nullopt;
    }
  }
  return std::nullopt;
}

// The power to which `op` raises its operand, if that is a half or minus a half.
std::optional<double> root_exponent(const Op& op) {
  if (op.kind == "sqrt") return 0.5;
  if (op.kind == "rsqrt") return -0.5;
  const auto exponent = op.kind == "pow" ? scalar_of(op.input("y")) : std::nullopt;
  return exponent && std::abs(*exponent) == 0.5 ? exponent : std::nullopt;
}

ValuePtr rescale_norm(Editor& editor, const Op& op) {
  const auto exponent = root_exponent(op);
  auto sum = exponent ? match_sum_of_squares(editor, op.input("x")) : std::nullopt;
  if (!exponent || !sum || count_of(sum->terms[0]) == 0 || !is_float(sum->terms[0]->type.dtype)) {
    return nullptr;
  }
  // An epsilon that is fed at run time has no place in the sum.
  const auto epsilon = op.has("epsilon") ? scalar_of(op.input("epsilon")) : 0.0;
  if (!epsilon) return nullptr;
  sum->offset += *epsilon;

  // Each scaled square is at most 1, so their sum fits unless there are very many.
  const auto count = static_cast<double>(count_along(shape_of(sum->terms[0]), sum->axes));
  const bool averages = count > 16384;
  const double factor = averages ? sum->factor * count : sum->factor;
  const double floor = std::sqrt(sum->offset / factor);
  if (!(factor > 0x1p-28 && factor < 0x1p28 && floor < kHalfMax)) return nullptr;

  const auto reduced = [&](const char* kind, const ValuePtr& x) {
    return sum->axes.empty() ? x : editor.reduce(kind, x, sum->axes);
  };
  const DType dtype = op.results[0]->type.dtype;
  ValuePtr largest = mil::scalar_value(dtype, std::max(floor, 0x1p-14));
  for (ValuePtr& term : sum->terms) {
    term = editor.cast(term, dtype);
    largest = editor.apply("maximum", reduced("reduce_max", editor.apply("abs", term)), largest);
  }
  ValuePtr total;
  const auto add_square = [&](const ValuePtr& x, bool is_term) {
    const ValuePtr ratio = editor.apply("real_div", x, largest);
    ValuePtr square = editor.mul(ratio, ratio);
    if (is_term) square = reduced(averages ? "reduce_mean" : "reduce_sum", square);
    total = total ? editor.add(total, square) : square;
  };
  for (const ValuePtr& term : sum->terms) add_square(term, true);
  if (floor > 0) add_square(mil::scalar_value(dtype, std::max(floor, 0x1p-24)), false);

  editor.note(44, "the values are divided by their largest magnitude before they are squared");
  const ValuePtr root = editor.scale(editor.apply(*exponent > 0 ? "sqrt" : "rsqrt", total),
                                     std::pow(factor, *exponent));
  return editor.reshape(editor.apply(*exponent > 0 ? "mul" : "real_div", root, largest),
                        shape_of(op.results[0]));
}

}  // namespace

void rescale_norms(Code& code) { Editor::sweep(code, rescale_norm); }

}  // namespace aneext::compiler
