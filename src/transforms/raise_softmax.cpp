// softmax(x) = exp(x) / sum(exp(x)), its logarithm, and the masks and guards around it.

#include <cmath>
#include <limits>

#include "mil/composite.hpp"
#include "mil/op_table.hpp"
#include "mil/rearrange.hpp"
#include "transforms/raise.hpp"

namespace aneext::transforms {
namespace {

// The one axis along which `value` is a reduction of `x` of this kind, ready to broadcast back.
std::optional<std::int64_t> reduced_axis(const UseDef& ir, const ValuePtr& value,
                                         std::string_view kind, const ValuePtr& x) {
  const Op* op = ir.source(before_reshapes(ir, value), kind);
  if (op == nullptr || !ir.same(op->input("x"), x)) return {};
  const Axes axes = axes_of(*op);
  return axes.size() == 1 && lines_up(value, x, axes) ? std::optional(axes[0]) : std::nullopt;
}

// The x of x - max(x), which a softmax along `axis` subtracts anyway; otherwise `value`.
ValuePtr unshifted(const UseDef& ir, const ValuePtr& value, std::int64_t axis) {
  const Op* shift = ir.source(value, "sub");
  return shift != nullptr &&
                 reduced_axis(ir, shift->input("y"), "reduce_max", shift->input("x")) == axis
             ? shift->input("x")
             : value;
}

struct Masked {
  ValuePtr scores;
  ValuePtr mask = {};
};

// select(mask, scores, -inf), or a product's scores + mask. Of other sums, either term could be it.
Masked split_off_mask(Rewriter& rewriter, const ValuePtr& x) {
  const Op* op = rewriter.source(x);
  const auto filled = as_filled(op, -std::numeric_limits<double>::infinity());
  if (filled && shape_of(filled->kept) == shape_of(x)) {
    const ValuePtr& cond = op->input("cond");
    return {filled->kept, filled->keeps_where_true ? cond : rewriter.apply("logical_not", cond)};
  }
  if (op == nullptr || op->kind != "add") return {x};
  for (const auto& [scores, mask] : operand_orders(*op)) {
    const auto scaled = as_scaled(rewriter.source(scores));
    const Op* product = rewriter.source(scaled ? scaled->value : scores);
    if (product == nullptr || !has_trait(*product, mil::Trait::Contracts) ||
        shape_of(scores) != shape_of(x)) {
      continue;
    }
    // Exporters add a mask even where it hides nothing.
    return {scores, mask->constant && is_all_zero(*mask->constant) ? nullptr : mask};
  }
  return {x};
}

ValuePtr emit_softmax(Rewriter& rewriter, const Masked& x, std::int64_t axis,
                      bool is_guarded = false) {
  std::vector<mil::Argument> args = {{"x", x.scores}, {"axis", mil::int_value(axis)}};
  if (x.mask) args.emplace_back("mask", x.mask);
  if (is_guarded) args.emplace_back("zero_masked_rows", mil::bool_value(true));
  return rewriter.emit(x.mask || is_guarded ? "masked_softmax" : "softmax", std::move(args));
}

ValuePtr softmax_of(Rewriter& rewriter, const ValuePtr& x, std::int64_t axis) {
  return emit_softmax(rewriter, split_off_mask(rewriter, unshifted(rewriter, x, axis)), axis);
}

ValuePtr raise_quotient(Rewriter& rewriter, const ValuePtr& powers, const ValuePtr& sum) {
  const Op* exp = sum ? rewriter.source(powers, "exp") : nullptr;
  const auto axis = exp ? reduced_axis(rewriter, sum, "reduce_sum", powers) : std::nullopt;
  return axis ? softmax_of(rewriter, exp->input("x"), *axis) : nullptr;
}

const Op* softmax_source(const UseDef& ir, const ValuePtr& value) {
  const Op* op = ir.source(value);
  return op != nullptr && (op->kind == "softmax" || op->kind == "masked_softmax") ? op : nullptr;
}

// PyTorch's guard for rows that are masked whole: select(p != p, 0, p).
ValuePtr raise_nan_guard(Rewriter& rewriter, const Op& op) {
  const ValuePtr& weights = op.input("b");
  const Op* softmax = softmax_source(rewriter, weights);
  const Op* test = rewriter.producer(op.input("cond"), "not_equal");
  if (softmax == nullptr || test == nullptr || scalar_of(op.input("a")) != 0.0 ||
      !rewriter.same(test->input("x"), weights) || !rewriter.same(test->input("y"), weights)) {
    return nullptr;
  }
  Op guarded{"masked_softmax", softmax->args};
  guarded.set({"zero_masked_rows", mil::bool_value(true)});
  return rewriter.emit(guarded.kind, guarded.args);
}

ValuePtr emit_log_softmax(Rewriter& rewriter, const ValuePtr& x, std::int64_t axis) {
  return rewriter.emit("log_softmax",
                       {{"x", unshifted(rewriter, x, axis)}, {"axis", mil::int_value(axis)}});
}

// log(softmax(x)) and log(sum(exp(x))), which underflow or overflow as they are spelled.
ValuePtr raise_logarithm(Rewriter& rewriter, const Op& op) {
  // MIL's default epsilon is subnormal, and so only a floor under the result.
  const double epsilon = scalar_of(op.input("epsilon")).value_or(1);
  if (!(epsilon >= 0 && epsilon < std::numeric_limits<float>::min())) return nullptr;
  const auto floored = [&](const ValuePtr& y) {
    return epsilon > 0 ? rewriter.apply("maximum", y, std::log(epsilon)) : y;
  };
  if (const Op* softmax = softmax_source(rewriter, op.input("x"))) {
    if (softmax->has("zero_masked_rows") && softmax->flag("zero_masked_rows")) return nullptr;
    ValuePtr x = softmax->input("x");
    if (softmax->has("mask")) x = mil::apply_mask(rewriter, x, softmax->input("mask"));
    return floored(emit_log_softmax(rewriter, x, axes_of(*softmax)[0]));
  }
  const Op* sum = rewriter.source(op.input("x"), "reduce_sum");
  const Op* exp = sum != nullptr ? rewriter.source(sum->input("x"), "exp") : nullptr;
  if (exp == nullptr) return nullptr;
  const ValuePtr& x = exp->input("x");
  const Axes axes = axes_of(*sum);
  if (axes.empty() || count_of(x) == 0) return nullptr;
  const ValuePtr result =
      rewriter.reshape(rewriter.reduce("reduce_log_sum_exp", x, axes), shape_of(op.results[0]));
  // A shifted sum is at least 1.
  return axes.size() == 1 && unshifted(rewriter, x, axes[0]) != x ? result : floored(result);
}

}  // namespace

ValuePtr raise_softmax(Rewriter& rewriter, const Op& op) {
  if (op.kind == "real_div") return raise_quotient(rewriter, op.input("x"), op.input("y"));
  if (op.kind == "select") return raise_nan_guard(rewriter, op);
  if (op.kind == "log") return raise_logarithm(rewriter, op);
  if (op.kind == "mul") {
    for (const auto& [powers, factor] : operand_orders(op)) {
      const ValuePtr sum = reciprocal_operand(rewriter.source(factor));
      if (ValuePtr softmax = raise_quotient(rewriter, powers, sum)) return softmax;
    }
  } else if (op.kind == "sub") {
    const auto axis = reduced_axis(rewriter, op.input("y"), "reduce_log_sum_exp", op.input("x"));
    if (axis) return emit_log_softmax(rewriter, op.input("x"), *axis);
  } else if (op.kind == "exp") {
    const Op* logarithm = rewriter.sole_source(op.input("x"), "log_softmax");
    if (logarithm == nullptr) return nullptr;
    return softmax_of(rewriter, logarithm->input("x"), axes_of(*logarithm)[0]);
  } else if (op.kind == "softmax" || (op.kind == "masked_softmax" && !op.has("mask"))) {
    const std::int64_t axis = axes_of(op)[0];
    const Masked x = split_off_mask(rewriter, unshifted(rewriter, op.input("x"), axis));
    const bool is_guarded = op.kind != "softmax" && op.flag("zero_masked_rows");
    if (x.scores != op.input("x") || (op.kind != "softmax" && !is_guarded))
      return emit_softmax(rewriter, x, axis, is_guarded);
  }
  return nullptr;
}

}  // namespace aneext::transforms
