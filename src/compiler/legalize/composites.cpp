#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <tuple>
#include <vector>

#include "compiler/passes.hpp"
#include "compiler/work.hpp"
#include "core/dtype.hpp"
#include "mil/composite.hpp"

namespace aneext::compiler {
namespace {

constexpr int kMaxSteps = 64;
constexpr float kHidden = -std::numeric_limits<float>::infinity();

// False for what is made of products, bools, integers and finite constants, or as `flags * -1e9`.
bool may_hold_infinity(const UseDef& ir, const ValuePtr& value, int& budget) {
  if (!is_float(value->type.dtype)) return false;
  if (const mil::Constant* constant = value->constant.get()) {
    return !constant->has_data() ||
           std::ranges::any_of(constant->floats(), [](float x) { return std::isinf(x); });
  }
  const Op* op = ir.producer(value);
  if (op == nullptr || --budget < 0) return true;
  const auto scaled = as_scaled(op);
  if (scaled && std::abs(scaled->factor) >= -kMaskValue) return std::isinf(scaled->factor);
  if (has_trait(*op, Trait::Contracts)) return false;
  if (!(has_trait(*op, Trait::MovesData | Trait::WithinData) || scaled || op->kind == "select" ||
        op->kind == "add" || op->kind == "sub")) {
    return true;
  }
  return std::ranges::any_of(operands_in_role(*op, Role::Data), [&](const ValuePtr& operand) {
    return may_hold_infinity(ir, operand, budget);
  });
}

// The maximum adds 1 to the sum, which would round the others away. They are the whole of a small
// loss, so they are summed apart, and what the logarithm's operand lost is put back.
ValuePtr lower_log_softmax(Rewriter& rewriter, const Op& op) {
  const ValuePtr& x = op.input("x");
  const Axes axes = axes_of(op);
  const ValuePtr shifted = rewriter.sub(x, rewriter.reduce("reduce_max", x, axes));
  const ValuePtr powers = rewriter.apply("exp", shifted);
  const ValuePtr ones = rewriter.apply("floor", powers);
  const ValuePtr ties = rewriter.apply("sub", rewriter.reduce("reduce_sum", ones, axes), 1);
  const ValuePtr rest =
      rewriter.add(rewriter.reduce("reduce_sum", rewriter.sub(powers, ones), axes), ties);
  const ValuePtr total = rewriter.apply("add", rest, 1);
  const ValuePtr lost =
      rewriter.apply("real_div", rewriter.sub(rest, rewriter.apply("sub", total, 1)), total);
  return rewriter.sub(shifted, rewriter.add(rewriter.apply("log", total), lost));
}

class CompositeLowering {
 public:
  CompositeLowering(const mil::Block& block, PassContext& context)
      : context_(context), activations_(find_activations(block)) {}

  ValuePtr lower(Rewriter& rewriter, const Op& op) {
    if (!is_composite(op)) return nullptr;
    if (op.kind == "attention") {
      context_.note(op, Rule::AttentionMask,
                    "it becomes matmul, mask, softmax and matmul, since the native op ignores its "
                    "mask");
    } else if (op.kind == "log_softmax") {
      context_.note(op, Rule::LogSumExp, "it is computed from the logits, less their maximum");
    } else if (op.kind == "rotary_embedding") {
      context_.note(op, Rule::Arithmetic, "it becomes slices, products and a concat");
    }
    const bool follows_product = activations_.contains(op.results[0].get());
    const bool is_guarded = op.has("zero_masked_rows") && op.flag("zero_masked_rows");
    Op plain = op;
    ValuePtr visible;
    // Any other guard stays a test for NaN, which puts it on the CPU with all that it reads.
    if (is_guarded && follows_product) {
      context_.note(op, Rule::NoNan, "the engine makes no NaN, so its guard looks at the mask");
      if (int budget = kMaxSteps;
          op.has("x") && may_hold_infinity(rewriter, op.input("x"), budget)) {
        context_.note(op, Rule::NoNan,
                      "a row that its scores make -inf, and not its mask, will not be zeros",
                      Verdict::Uncertain);
      }
      plain.set({"zero_masked_rows", mil::bool_value(false)});
      if (op.has("mask")) visible = visible_rows(rewriter, plain);
    } else if (op.has("mask") && !is_guarded && !follows_product) {
      // `bound_masks` cannot tell this mask from its scores.
      plain.set({"mask", bounded(rewriter, op.input("mask"))});
    }
    ValuePtr result =
        op.kind == "log_softmax" ? lower_log_softmax(rewriter, op) : mil::expand(rewriter, plain);
    if (visible) result = rewriter.select(visible, result, rewriter.scalar(result, 0));
    if (follows_product) activations_.insert(result.get());
    return result;
  }

 private:
  ValuePtr bounded(Rewriter& rewriter, const ValuePtr& mask) {
    if (mask->constant || !is_float(mask->type.dtype)) return mask;
    ValuePtr& result = bounded_[mask];
    if (!result) result = rewriter.apply("maximum", mask, kMaskValue);
    return result;
  }

  // Which rows of the softmax see any score; null if they all do. May bound the mask of `op`.
  ValuePtr visible_rows(Rewriter& rewriter, Op& op) {
    const ValuePtr mask = op.input("mask");
    const bool is_bool = mask->type.dtype == DType::Bool;
    int budget = kMaxSteps;
    if (!is_bool && !may_hold_infinity(rewriter, mask, budget)) return nullptr;
    const std::size_t rank = rank_of(op.results[0]);
    const std::int64_t axis = op.has("axis") ? axes_of(op)[0] : static_cast<std::int64_t>(rank) - 1;
    Shape shape = with_rank(shape_of(mask), rank);
    if (mask->constant && mask->constant->has_data()) {
      const std::int64_t inner = element_count(Dims(shape).subspan(axis + 1));
      const std::int64_t length = std::exchange(shape[axis], 1);
      std::vector<std::int64_t> sees(element_count(shape));
      for (std::int64_t i = 0, count = count_of(mask); i < count; ++i) {
        sees[i / (inner * length) * inner + i % inner] |=
            mask->constant->number(i) != (is_bool ? 0 : kHidden);
      }
      if (std::ranges::count(sees, 0) == 0) return nullptr;
      return mil::make_value(mil::make_constant(DType::Bool, shape, sees));
    }
    op.set({"mask", bounded(rewriter, mask)});
    ValuePtr& visible = visible_[{mask, rank, axis}];
    if (!visible) {
      const ValuePtr levels = is_bool ? rewriter.cast(mask, DType::Float16) : op.input("mask");
      const ValuePtr best = rewriter.reduce("reduce_max", rewriter.reshape(levels, shape), {axis});
      const ValuePtr level = rewriter.scalar(best, is_bool ? 0 : kMaskValue);
      visible = rewriter.apply("greater", best, mil::make_value(level->constant, kHiddenLevel));
    }
    return visible;
  }

  PassContext& context_;
  ValueSet activations_;
  // Every layer of a model has the same mask.
  mil::Substitution bounded_;
  std::map<std::tuple<ValuePtr, std::size_t, std::int64_t>, ValuePtr> visible_;
};

}  // namespace

void lower_composites(mil::Block& block, PassContext& context) {
  if (std::ranges::none_of(block.ops, mil::is_composite)) return;
  CompositeLowering lowering(block, context);
  Rewriter::run(block,
                [&](Rewriter& rewriter, const Op& op) { return lowering.lower(rewriter, op); });
}

}  // namespace aneext::compiler
