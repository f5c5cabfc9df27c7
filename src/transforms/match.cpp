#include "transforms/match.hpp"

#include <algorithm>
#include <cmath>

#include "core/dtype.hpp"
#include "mil/op_table.hpp"

namespace aneext::transforms {
namespace {

// Bounds on how far a matcher looks back keep a pass linear.
constexpr int kMaxSteps = 8;

// The x of x squared, or null.
ValuePtr squared_operand(const UseDef& ir, const ValuePtr& value) {
  const Op* op = ir.source(value);
  const bool squares =
      op != nullptr &&
      (op->kind == "square" || (op->kind == "pow" && scalar_of(op->input("y")) == 2.0) ||
       (op->kind == "mul" && ir.same(op->input("x"), op->input("y"))));
  return squares && op->shape("x") == shape_of(value) ? op->input("x") : nullptr;
}

}  // namespace

bool has_float_result(const Op& op) {
  return op.results.size() == 1 && op.results[0]->type.is_tensor() &&
         is_float(op.results[0]->type.dtype);
}

std::array<std::pair<ValuePtr, ValuePtr>, 2> operand_orders(const Op& op) {
  return {{{op.input("x"), op.input("y")}, {op.input("y"), op.input("x")}}};
}

bool is_about(double found, double wanted, DType dtype) {
  return std::abs(found - wanted) <= (dtype == DType::Float16 ? 1e-3 : 5e-6) * std::abs(wanted);
}

bool is_bias(const ValuePtr& value) {
  return value->constant && value->constant->has_data() &&
         std::ranges::all_of(value->constant->floats(), [](float x) { return std::abs(x) < 1e4F; });
}

ValuePtr before_reshapes(const UseDef& ir, ValuePtr value) {
  for (int step = 0; step < kMaxSteps; ++step) {
    const Op* op = ir.source(value);
    if (op == nullptr || !has_trait(*op, mil::Trait::Reshapes)) break;
    value = op->input("x");
  }
  return value;
}

bool lines_up(const ValuePtr& value, const ValuePtr& x, const Axes& axes) {
  Shape kept = shape_of(x);
  for (const std::int64_t axis : axes) kept[static_cast<std::size_t>(axis)] = 1;
  return with_rank(shape_of(value), kept.size()) == kept;
}

std::optional<Scaled> as_scaled(const Op* op) {
  const bool divides = op != nullptr && op->kind == "real_div";
  if (op == nullptr || (!divides && op->kind != "mul") || !has_float_result(*op)) return {};
  if (const auto y = scalar_of(op->input("y")))
    return Scaled{op->input("x"), divides ? 1 / *y : *y};
  const auto x = scalar_of(op->input("x"));
  return x && !divides ? std::optional(Scaled{op->input("y"), *x}) : std::nullopt;
}

ValuePtr reciprocal_operand(const Op* op) {
  if (op == nullptr) return nullptr;
  if (op->kind == "inverse" && scalar_of(op->input("epsilon")) == 0.0) return op->input("x");
  return op->kind == "real_div" && scalar_of(op->input("x")) == 1.0 ? op->input("y") : nullptr;
}

std::optional<Root> as_root(const Op* op) {
  if (op == nullptr) return {};
  if (op->kind == "sqrt") return Root{op->input("x"), 0.5};
  if (op->kind == "rsqrt") {
    const auto epsilon = scalar_of(op->input("epsilon"));
    return epsilon ? std::optional(Root{op->input("x"), -0.5, *epsilon}) : std::nullopt;
  }
  const double exponent = op->kind == "pow" ? scalar_of(op->input("y")).value_or(0) : 0;
  return std::abs(exponent) == 0.5 ? std::optional(Root{op->input("x"), exponent}) : std::nullopt;
}

std::optional<SumOfSquares> as_sum_of_squares(const UseDef& ir, ValuePtr value) {
  SumOfSquares sum;
  for (int step = 0; step < kMaxSteps; ++step) {
    const Op* op = ir.source(before_reshapes(ir, value));
    if (op == nullptr) break;
    if (op->kind == "reduce_sum" || op->kind == "reduce_mean" || op->kind == "reduce_sum_square") {
      const ValuePtr& x = op->input("x");
      sum.terms = {op->kind == "reduce_sum_square" ? x : squared_operand(ir, x)};
      sum.axes = axes_of(*op);
      if (op->kind == "reduce_mean")
        sum.factor /= static_cast<double>(count_along(shape_of(x), sum.axes));
      return sum.terms[0] && !sum.axes.empty() ? std::optional(sum) : std::nullopt;
    }
    if (const auto scaled = as_scaled(op)) {
      sum.factor *= scaled->factor;
      value = scaled->value;
    } else if (op->kind != "add") {
      break;
    } else if (const auto y = scalar_of(op->input("y"))) {
      sum.offset += sum.factor * *y;
      value = op->input("x");
    } else if (const auto x = scalar_of(op->input("x"))) {
      sum.offset += sum.factor * *x;
      value = op->input("y");
    } else {
      sum.terms = {squared_operand(ir, op->input("x")), squared_operand(ir, op->input("y"))};
      return sum.terms[0] && sum.terms[1] ? std::optional(sum) : std::nullopt;
    }
  }
  return std::nullopt;
}

std::optional<Filled> as_filled(const Op* op, double filler_at_most) {
  if (op == nullptr || op->kind != "select") return {};
  for (const bool keeps_a : {true, false}) {
    const auto filler = scalar_of(op->input(keeps_a ? "b" : "a"));
    if (filler && *filler <= filler_at_most)
      return Filled{op->input(keeps_a ? "a" : "b"), *filler, keeps_a};
  }
  return {};
}

}  // namespace aneext::transforms
