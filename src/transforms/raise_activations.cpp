// GELU and SiLU, however their products and constants are arranged.

#include <array>
#include <numbers>

#include "transforms/raise.hpp"

namespace aneext::transforms {
namespace {

constexpr int kSpellingDepth = 5;

/// Coefficients from the constant term up.
using Cubic = std::array<double, 4>;

std::optional<Cubic> cubic_product(const Cubic& a, const Cubic& b) {
  Cubic product = {};
  for (std::size_t i = 0; i < a.size(); ++i) {
    for (std::size_t j = 0; j < b.size(); ++j) {
      if (a[i] == 0 || b[j] == 0) continue;
      if (i + j >= product.size()) return std::nullopt;
      product[i + j] += a[i] * b[j];
    }
  }
  return product;
}

/// `value` as a polynomial in `x`, if it is one.
std::optional<Cubic> as_cubic(const UseDef& ir, const ValuePtr& value, const ValuePtr& x,
                              int depth = kSpellingDepth) {
  if (ir.same(value, x)) return Cubic{0, 1};
  if (const auto number = scalar_of(value)) return Cubic{*number};
  const Op* op = ir.source(value);
  if (op == nullptr || depth == 0) return std::nullopt;
  const std::string& kind = op->kind;
  if (kind != "add" && kind != "mul" && kind != "real_div" && kind != "pow" && kind != "square") {
    return std::nullopt;
  }
  auto a = as_cubic(ir, op->input("x"), x, depth - 1);
  if (!a) return std::nullopt;
  if (kind == "square") return cubic_product(*a, *a);
  const std::optional<double> number = scalar_of(op->input("y"));
  if (kind == "real_div") return number ? cubic_product(*a, {1 / *number}) : std::nullopt;
  if (kind == "pow") {
    const auto square = number == 2 || number == 3 ? cubic_product(*a, *a) : std::nullopt;
    return square && number == 3 ? cubic_product(*square, *a) : square;
  }
  const auto b = as_cubic(ir, op->input("y"), x, depth - 1);
  if (!b) return std::nullopt;
  if (kind == "mul") return cubic_product(*a, *b);
  for (std::size_t i = 0; i < a->size(); ++i) (*a)[i] += (*b)[i];
  return a;
}

/// A product of a number and of values.
struct Factors {
  double number = 1;
  std::vector<ValuePtr> values;

  void add_operands(const UseDef& ir, const Op& product, int depth) {
    add(ir, product.input("x"), depth);
    if (product.kind == "mul") return add(ir, product.input("y"), depth);
    number /= scalar_of(product.input("y")).value_or(0);
  }

  void add(const UseDef& ir, const ValuePtr& value, int depth) {
    const Op* op = ir.sole_source(value);
    if (const auto known = scalar_of(value)) {
      number *= *known;
    } else if (op != nullptr && depth > 0 && is_product(*op)) {
      add_operands(ir, *op, depth - 1);
    } else {
      values.push_back(value);
    }
  }

  static bool is_product(const Op& op) {
    return op.kind == "mul" || (op.kind == "real_div" && scalar_of(op.input("y")));
  }
};

/// The erf, tanh or sigmoid that `value` scales and shifts.
const Op* find_gate(const UseDef& ir, ValuePtr value) {
  for (int depth = 0; depth < kSpellingDepth; ++depth) {
    const Op* op = ir.sole_source(value);
    if (op == nullptr) break;
    if (op->kind == "erf" || op->kind == "tanh" || op->kind == "sigmoid") return op;
    if (op->kind != "add" && !Factors::is_product(*op)) break;
    value = op->input(scalar_of(op->input("x")) ? "y" : "x");
  }
  return nullptr;
}

struct GatedForm {
  std::string_view gate;
  Cubic inside;           ///< The gate's operand, in x.
  Cubic outside;          ///< What x is multiplied by, in the gate.
  const char* gelu_mode;  ///< Null for SiLU.
};

constexpr double kTanhSlope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr GatedForm kGatedForms[] = {
    {"erf", {0, 1 / std::numbers::sqrt2}, {0.5, 0.5}, "EXACT"},
    {"tanh", {0, kTanhSlope, 0, kTanhSlope * 0.044715}, {0.5, 0.5}, "TANH_APPROXIMATION"},
    {"sigmoid", {0, 1.702}, {0, 1}, "SIGMOID_APPROXIMATION"},
    {"sigmoid", {0, 1}, {0, 1}, nullptr},
    {"tanh", {0, 0.5}, {0.5, 0.5}, nullptr},
};

bool agrees(const std::optional<Cubic>& found, double factor, const Cubic& wanted, DType dtype) {
  for (std::size_t i = 0; found && i < wanted.size(); ++i) {
    if (!is_about((*found)[i] * factor, wanted[i], dtype)) return false;
  }
  return found.has_value();
}

// x / (1 + exp(-x))
ValuePtr raise_logistic_quotient(Rewriter& rewriter, const ValuePtr& x, const ValuePtr& divisor) {
  const Op* sum = divisor ? rewriter.sole_source(divisor, "add") : nullptr;
  if (sum == nullptr) return nullptr;
  for (const auto& [power, one] : operand_orders(*sum)) {
    const Op* exp = rewriter.source(power, "exp");
    if (exp != nullptr && scalar_of(one) == 1.0 &&
        as_cubic(rewriter, exp->input("x"), x) == Cubic{0, -1}) {
      return rewriter.apply("silu", x);
    }
  }
  return nullptr;
}

}  // namespace

ValuePtr raise_activation(Rewriter& rewriter, const Op& op) {
  if (!Factors::is_product(op)) {
    return op.kind == "real_div" ? raise_logistic_quotient(rewriter, op.input("x"), op.input("y"))
                                 : nullptr;
  }
  Factors factors;
  factors.add_operands(rewriter, op, 2);
  if (factors.values.size() != 2) return nullptr;
  const mil::Type& type = op.results[0]->type;
  for (std::size_t side = 0; side < 2; ++side) {
    const ValuePtr& x = factors.values[side];
    const ValuePtr& gated = factors.values[1 - side];
    const ValuePtr divisor =
        factors.number == 1 ? reciprocal_operand(rewriter.source(gated)) : nullptr;
    if (ValuePtr silu = raise_logistic_quotient(rewriter, x, divisor)) return silu;
    const Op* gate = find_gate(rewriter, gated);
    if (gate == nullptr || x->type.shape != type.shape) continue;
    const auto inside = as_cubic(rewriter, gate->input("x"), x);
    const auto outside = as_cubic(rewriter, gated, gate->results[0]);
    for (const GatedForm& form : kGatedForms) {
      if (form.gate != gate->kind || !agrees(inside, 1, form.inside, type.dtype) ||
          !agrees(outside, factors.number, form.outside, type.dtype)) {
        continue;
      }
      if (form.gelu_mode == nullptr) return rewriter.emit("silu", {{"x", x}});
      return rewriter.emit("gelu", {{"x", x}, {"mode", mil::text_value(form.gelu_mode)}});
    }
  }
  return nullptr;
}

}  // namespace aneext::transforms
