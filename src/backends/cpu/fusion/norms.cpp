// Layer norm and RMS norm, from their spellings as reductions and arithmetic.

#include "backends/cpu/fusion/rewriter.hpp"
#include "backends/cpu/kernels/reduction/normalization.hpp"
#include "mil/builder.hpp"
#include "mil/ops/axes.hpp"

namespace aneext::backends::cpu {
namespace {

/// sqrt(`value` + `epsilon`), or its reciprocal.
struct Root {
  mil::ValuePtr value;
  double epsilon = 0;
  bool reciprocal = false;
};

std::optional<Root> as_root(const Rewriter& graph, const mil::ValuePtr& value, bool may_invert) {
  const mil::Op* const op = graph.producer(value);
  if (op == nullptr) return std::nullopt;
  if (op->kind == "sqrt") return Root{op->input("x")};
  if (op->kind == "rsqrt") {
    const auto epsilon = scalar_of(op->input("epsilon"));
    return epsilon ? std::optional(Root{op->input("x"), *epsilon, true}) : std::nullopt;
  }
  if (op->kind == "pow") {
    const auto power = scalar_of(op->input("y"));
    if (power == 0.5 || power == -0.5) return Root{op->input("x"), 0, power == -0.5};
  }
  const bool inverse = op->kind == "inverse" && scalar_of(op->input("epsilon")) == 0;
  const bool quotient = op->kind == "real_div" && scalar_of(op->input("x")) == 1;
  if (!may_invert || (!inverse && !quotient)) return std::nullopt;
  std::optional<Root> root = as_root(graph, op->input(inverse ? "x" : "y"), false);
  if (root) root->reciprocal = !root->reciprocal;
  return root;
}

/// What `value` is the square of, or null.
mil::ValuePtr squared_value(const Rewriter& graph, const mil::ValuePtr& value) {
  const mil::Op* const op = graph.producer(value);
  const bool squares = op != nullptr && (op->kind == "square" ||
                                         (op->kind == "pow" && scalar_of(op->input("y")) == 2) ||
                                         (op->kind == "mul" && op->input("x") == op->input("y")));
  return squares && op->shape("x") == value->type.shape ? op->input("x") : nullptr;
}

const mil::Op* broadcastable_mean(const Rewriter& graph, const mil::ValuePtr& value) {
  const mil::Op* const op = graph.producer(value, "reduce_mean");
  return op != nullptr && op->flag("keep_dims") ? op : nullptr;
}

/// The x of a `value` that is x less its mean over `axes`, or null.
mil::ValuePtr centered_value(const Rewriter& graph, const mil::ValuePtr& value,
                             const std::vector<std::size_t>& axes) {
  const mil::Op* const difference = graph.producer(value, "sub");
  if (difference == nullptr) return nullptr;
  const mil::Op* const mean = broadcastable_mean(graph, difference->input("y"));
  const bool centers = mean != nullptr && mean->input("x") == difference->input("x") &&
                       mil::named_axes(*mean) == axes;
  return centers ? difference->input("x") : nullptr;
}

bool recognize_division(const Rewriter& graph, mil::Op& op, const mil::ValuePtr& numerator,
                        const mil::ValuePtr& other) {
  std::optional<Root> root = as_root(graph, other, true);
  if (!root || root->reciprocal != (op.kind == "mul") ||
      numerator->type.shape != op.results[0]->type.shape) {
    return false;
  }
  if (const mil::Op* const sum = graph.producer(root->value, "add")) {
    const bool epsilon_first = scalar_of(sum->input("x")).has_value();
    const auto epsilon = scalar_of(sum->input(epsilon_first ? "x" : "y"));
    if (!epsilon) return false;
    root->epsilon += *epsilon;
    root->value = sum->input(epsilon_first ? "y" : "x");
  }
  const mil::Op* const mean = broadcastable_mean(graph, root->value);
  const mil::ValuePtr base = mean != nullptr ? squared_value(graph, mean->input("x")) : nullptr;
  if (!base) return false;
  const std::vector<std::size_t> axes = mil::named_axes(*mean);
  const mil::ValuePtr x = centered_value(graph, numerator, axes);
  if (base != numerator && (!x || x != centered_value(graph, base, axes))) return false;
  return become(op, x ? "layer_norm" : kRmsNorm,
                {{"x", x ? x : numerator},
                 {"axes", mean->input("axes")},
                 {"epsilon", mil::scalar_value(DType::Float32, root->epsilon)}});
}

/// Takes a factor or a term that varies along just the normalised axes as gamma or beta.
bool absorb_affine(const Rewriter& graph, mil::Op& op, const mil::ValuePtr& normalized,
                   const mil::ValuePtr& other) {
  const mil::Op* const norm = graph.sole_producer(normalized);
  const Shape& shape = op.results[0]->type.shape;
  if (norm == nullptr || (norm->kind != "layer_norm" && norm->kind != kRmsNorm) ||
      norm->has("beta") || (op.kind == "mul" && norm->has("gamma")) ||
      normalized->type.shape != shape) {
    return false;
  }
  Shape wanted(shape.size(), 1);
  for (const std::size_t axis : mil::named_axes(*norm)) wanted[axis] = shape[axis];
  Shape given = other->type.shape;
  given.insert(given.begin(), shape.size() - given.size(), 1);
  if (given != wanted) return false;
  std::vector<mil::Argument> args = norm->args;
  args.emplace_back(op.kind == "mul" ? "gamma" : "beta", other);
  return become(op, norm->kind, std::move(args));
}

}  // namespace

bool recognize_norm(Rewriter& graph, mil::Op& op) {
  if (!has_float_result(op)) return false;
  if (op.kind == "real_div") {
    const auto [numerator, denominator] = operand_orders(op)[0];
    return recognize_division(graph, op, numerator, denominator);
  }
  if (op.kind != "mul" && op.kind != "add") return false;
  for (const auto& [first, second] : operand_orders(op)) {
    if (op.kind == "mul" && recognize_division(graph, op, first, second)) return true;
    if (absorb_affine(graph, op, first, second)) return true;
  }
  return false;
}

}  // namespace aneext::backends::cpu
