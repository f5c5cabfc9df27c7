// rms_norm(x) = x * rsqrt(mean(x * x) + epsilon) * gamma, and layer_norm(x) is the same of
// x - mean(x), plus beta.

#include "mil/ops/axes.hpp"
#include "transforms/raise.hpp"

namespace aneext::transforms {
namespace {

// The x of a `value` that is x less its mean over `axes`, or null.
ValuePtr centered_operand(const UseDef& ir, const ValuePtr& value, const Axes& axes) {
  const Op* difference = ir.source(value, "sub");
  if (difference == nullptr) return nullptr;
  const ValuePtr& x = difference->input("x");
  const Op* sum = ir.source(before_reshapes(ir, difference->input("y")));
  const auto scaled = as_scaled(sum);
  if (scaled) sum = ir.source(before_reshapes(ir, scaled->value));
  const bool centers =
      sum != nullptr && sum->kind == (scaled ? "reduce_sum" : "reduce_mean") &&
      ir.same(sum->input("x"), x) && axes_of(*sum) == axes &&
      lines_up(difference->input("y"), x, axes) &&
      (!scaled || is_about(scaled->factor * static_cast<double>(count_along(shape_of(x), axes)), 1,
                           x->type.dtype));
  return centers ? x : nullptr;
}

// `exponent` is the one that makes `op` divide `numerator` by the root in `other`.
ValuePtr raise_division(Rewriter& rewriter, const ValuePtr& numerator, const ValuePtr& other,
                        double exponent) {
  const ValuePtr inverted = reciprocal_operand(rewriter.source(other));
  const auto root = as_root(rewriter.source(inverted ? inverted : other));
  if (!root || root->exponent != (inverted ? -exponent : exponent)) return nullptr;
  const auto sum = as_sum_of_squares(rewriter, root->value);
  if (!sum || sum->axes.empty()) return nullptr;
  const ValuePtr& term = sum->terms[0];
  const auto count = static_cast<double>(count_along(shape_of(term), sum->axes));
  if (!is_about(sum->factor * count, 1, term->type.dtype) || !lines_up(other, term, sum->axes)) {
    return nullptr;
  }
  const ValuePtr x = centered_operand(rewriter, numerator, sum->axes);
  if (!rewriter.same(term, numerator)) {
    const ValuePtr again = centered_operand(rewriter, term, sum->axes);
    if (!x || !again || !rewriter.same(x, again)) return nullptr;
  }
  return rewriter.emit(
      x ? "layer_norm" : "rms_norm",
      {{"x", x ? x : numerator},
       {"axes", mil::ints_value(sum->axes)},
       {"epsilon", mil::scalar_value(DType::Float32, sum->offset + root->epsilon)}});
}

// Takes a factor or a term that varies along just the normalised axes as gamma or beta.
ValuePtr absorb_affine(Rewriter& rewriter, const Op& op, const ValuePtr& normalized,
                       const ValuePtr& other) {
  const Op* norm = rewriter.sole_source(normalized);
  const bool scales = op.kind == "mul";
  if (norm == nullptr || (norm->kind != "layer_norm" && !(scales && norm->kind == "rms_norm")) ||
      norm->has("beta") || (scales && norm->has("gamma"))) {
    return nullptr;
  }
  Shape lengths;
  Shape wanted(rank_of(normalized), 1);
  for (const std::size_t axis : mil::named_axes(*norm)) {
    lengths.push_back(wanted[axis] = shape_of(normalized)[axis]);
  }
  if (with_rank(shape_of(other), wanted.size()) != wanted || !(scales || is_bias(other)))
    return nullptr;
  std::vector<mil::Argument> args = norm->args;
  args.emplace_back(scales ? "gamma" : "beta", rewriter.reshape(other, lengths));
  // The result has the type of x, which must hold what the factor makes of it.
  Op fused{norm->kind, std::move(args)};
  if (other->type.dtype == DType::Float32)
    fused.set({"x", rewriter.cast(fused.input("x"), DType::Float32)});
  return rewriter.emit(fused.kind, fused.args);
}

}  // namespace

ValuePtr raise_norm(Rewriter& rewriter, const Op& op) {
  if (op.kind == "real_div") return raise_division(rewriter, op.input("x"), op.input("y"), 0.5);
  if (op.kind != "mul" && op.kind != "add") return nullptr;
  for (const auto& [first, second] : operand_orders(op)) {
    ValuePtr norm = op.kind == "mul" ? raise_division(rewriter, first, second, -0.5) : nullptr;
    if (!norm) norm = absorb_affine(rewriter, op, first, second);
    if (norm) return norm;
  }
  return nullptr;
}

}  // namespace aneext::transforms
