#include <optional>

#include "compiler/passes.hpp"
#include "compiler/precision/masks.hpp"
#include "compiler/work.hpp"
#include "mil/composite.hpp"

namespace aneext::compiler {
namespace {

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

// The CPU runs these tests with all that they read, and a softmax must then see its -inf.
ValueSet find_tested_for_nan(const mil::Block& block, const ValueSet& activations) {
  ValueSet tested;
  for (const Op& op : block.ops) {
    if (tests_for_nan(op) && !activations.contains(op.input("x").get()))
      tested.insert(op.input("x").get());
  }
  return tested;
}

ValuePtr lower_composite(Rewriter& rewriter, const Op& op, MaskLowering& masks,
                         bool follows_product, PassContext& context) {
  if (op.kind == "attention") {
    context.note(op, Rule::AttentionMask,
                 "it becomes matmul, mask, softmax and matmul, since the native op ignores its "
                 "mask");
  } else if (op.kind == "log_softmax") {
    context.note(op, Rule::LogSumExp, "it is computed from the logits, less their maximum");
    return lower_log_softmax(rewriter, op);
  } else if (op.kind == "rotary_embedding") {
    context.note(op, Rule::Arithmetic, "it becomes slices, products and a concat");
  }
  // With no product before it, a guard stays a test for NaN, and runs on the CPU with all it reads.
  const bool keeps_guard = zeroes_masked_rows(op) && !follows_product;
  const bool has_softmax =
      op.kind == "softmax" || op.kind == "masked_softmax" || op.kind == "attention";
  if (has_softmax && !keeps_guard && count_of(op.results[0]) > 0) return masks.lower(op);
  return is_composite(op) ? mil::expand(rewriter, op) : nullptr;
}

}  // namespace

void lower_composites(mil::Block& block, PassContext& context) {
  ValueSet activations = find_activations(block);
  const ValueSet tested = find_tested_for_nan(block, activations);
  std::optional<MaskLowering> masks;
  Rewriter::run(block, [&](Rewriter& rewriter, const Op& op) -> ValuePtr {
    if (!masks) masks.emplace(rewriter, block.params, activations, context);
    if (op.results.empty()) return nullptr;
    const ValuePtr& own = op.results[0];
    if (op.kind == "softmax" && tested.contains(own.get())) return nullptr;
    const bool follows_product = activations.contains(own.get());
    ValuePtr result = lower_composite(rewriter, op, *masks, follows_product, context);
    masks->learn(op, result ? result : own);
    if (result && follows_product) activations.insert(result.get());
    return result;
  });
}

}  // namespace aneext::compiler
