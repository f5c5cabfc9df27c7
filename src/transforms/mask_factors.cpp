#include <algorithm>
#include <cmath>

#include "mil/op_table.hpp"
#include "transforms/match.hpp"
#include "transforms/passes.hpp"
#include "transforms/rewriter.hpp"

namespace aneext::transforms {
namespace {

bool is_infinite_half(const ValuePtr& value) {
  return value->constant && value->type.dtype == DType::Float16 &&
         std::isinf(scalar_of(value).value_or(0));
}

bool has_infinite_factor(const Op& op) {
  return op.kind == "mul" && (is_infinite_half(op.input("x")) || is_infinite_half(op.input("y")));
}

// What this pass leaves.
bool is_zeroed_product(const UseDef& ir, const Op& op) {
  if (op.kind != "select" || scalar_of(op.input("a")) != 0.0) return false;
  const Op* test = ir.producer(op.input("cond"), "equal");
  const Op* product = ir.producer(op.input("b"));
  return test != nullptr && product != nullptr && has_infinite_factor(*product) &&
         scalar_of(test->input("y")) == 0.0 &&
         (test->input("x") == product->input("x") || test->input("x") == product->input("y"));
}

// The values that lead nowhere but into a softmax, as terms of its operand.
ValueSet find_terms_of_scores(const mil::Block& block) {
  ValueSet terms;
  ValueSet others;
  for (const ValuePtr& result : block.results) others.insert(result.get());
  const auto is_term = [&](const ValuePtr& value) {
    return terms.contains(value.get()) && !others.contains(value.get());
  };
  const UseDef ir(block);
  for (auto op = block.ops.rbegin(); op != block.ops.rend(); ++op) {
    if (op->kind == "shape") continue;
    const bool is_softmax = op->kind == "softmax" || op->kind == "masked_softmax" ||
                            op->kind == "log_softmax" || op->kind == "reduce_log_sum_exp";
    const bool passes_on =
        !is_zeroed_product(ir, *op) &&
        (has_trait(*op, mil::Trait::MovesData | mil::Trait::WithinData) || op->kind == "add" ||
         op->kind == "sub" || op->kind == "select" || as_scaled(&*op)) &&
        std::ranges::all_of(op->results, is_term);
    // A softmax that is spelled out starts with exp, and divides by a sum of that.
    const bool is_power =
        op->kind == "exp" && std::ranges::any_of(block.ops, [&](const Op& sum) {
          return sum.kind == "reduce_sum" && ir.same(sum.input("x"), op->results[0]);
        });
    const Values masks = operands_in_role(*op, mil::Role::Mask);
    mil::for_each_operand(*op, [&](const ValuePtr& value) {
      const bool leads =
          is_softmax || is_power || passes_on || std::ranges::count(masks, value) > 0;
      (leads ? terms : others).insert(value.get());
    });
  }
  std::erase_if(terms, [&](const mil::Value* value) { return others.contains(value); });
  return terms;
}

// The values that depend on more than the shapes of the inputs.
ValueSet find_fed_values(const mil::Block& block) {
  ValueSet fed;
  for (const ValuePtr& input : block.params) fed.insert(input.get());
  for (const Op& op : block.ops) {
    if (op.kind == "shape") continue;
    mil::for_each_operand(op, [&](const ValuePtr& value) {
      if (!fed.contains(value.get())) return;
      for (const ValuePtr& result : op.results) fed.insert(result.get());
    });
  }
  return fed;
}

}  // namespace

bool has_infinite_factors(const mil::Block& block) {
  return std::ranges::any_of(block.ops, has_infinite_factor);
}

void zero_infinite_mask_factors(mil::Block& block, bool only_if_folded) {
  if (!has_infinite_factors(block)) return;
  ValueSet masks = find_terms_of_scores(block);
  if (only_if_folded) {
    for (const mil::Value* fed : find_fed_values(block)) masks.erase(fed);
  }
  Rewriter::run(block, [&](Rewriter& rewriter, const Op& op) -> ValuePtr {
    if (!has_infinite_factor(op) || !masks.contains(op.results[0].get())) return nullptr;
    const ValuePtr& flags = op.input(is_infinite_half(op.input("x")) ? "y" : "x");
    const ValuePtr is_zero = rewriter.apply("equal", flags, 0);
    return rewriter.select(is_zero, rewriter.scalar(flags, 0), rewriter.emit(op.kind, op.args));
  });
}

}  // namespace aneext::transforms
