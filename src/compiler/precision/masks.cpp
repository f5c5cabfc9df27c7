#include <algorithm>
#include <cmath>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "compiler/passes.hpp"
#include "compiler/work.hpp"
#include "core/dtype.hpp"

namespace aneext::compiler {
namespace {

// Two of these add up to more than fp16 holds, and nobody means one as a number.
constexpr float kMaskLike = 30000;

// What all the readers of a value have in common; each use includes the one before it. On its way
// to a softmax, a term is added to another computed value, and an addend to a model's scores.
enum class Use : std::uint8_t { Other, Logits, Term, Addend };
using Uses = std::unordered_map<const mil::Value*, Use>;

Use use_of(const Uses& uses, const Op& op) {
  const auto found = op.results.size() == 1 ? uses.find(op.results[0].get()) : uses.end();
  return found == uses.end() ? Use::Other : found->second;
}

// A smaller factor would bring a bounded mask too close to zero.
bool scales_mildly(const Op& op) {
  const auto scaled = as_scaled(&op);
  return scaled && scaled->factor >= 1.0 / 32;
}

bool bounds_a_mask(const Op* op) {
  return op != nullptr && op->kind == "maximum" && scalar_of(op->input("y")) == kMaskValue;
}

Use use_of_operands(const Op& op, Use result, const ValueSet& activations) {
  if (op.kind == "softmax" || op.kind == "reduce_log_sum_exp") return Use::Logits;
  // The test for rows that are masked whole reads a mask that is bounded anyway.
  if (op.kind == "greater" && op.input("y")->name == kHiddenLevel) return Use::Addend;
  if (result == Use::Other) return result;
  if (op.kind == "add" || op.kind == "sub") {
    // With no scores beside it, a value with a large factor is the scores, and no mask.
    if (activations.contains(op.results[0].get())) return Use::Addend;
    return op.known("x") || op.known("y") ? result : std::max(result, Use::Term);
  }
  const bool passes_on = has_trait(op, Trait::MovesData) || scales_mildly(op) ||
                         op.kind == "select" || op.kind == "maximum" || op.kind == "minimum" ||
                         op.kind == "reduce_max";
  return passes_on ? result : Use::Other;
}

Uses find_uses(const mil::Block& body, const ValueSet& activations) {
  Uses uses;
  ValueSet tested;
  for (const ValuePtr& result : body.results) uses[result.get()] = Use::Other;
  for (auto at = body.ops.rbegin(); at != body.ops.rend(); ++at) {
    const Op& op = *at;
    // A softmax that the CPU tests for NaN must see its -inf.
    if (op.kind == "not_equal" && op.input("x") == op.input("y") &&
        !activations.contains(op.input("x").get())) {
      tested.insert(op.input("x").get());
    }
    const bool is_tested = op.kind == "softmax" && tested.contains(op.results[0].get());
    const Use use = is_tested ? Use::Other : use_of_operands(op, use_of(uses, op), activations);
    mil::for_each_operand(op, [&](const ValuePtr& value) {
      if (value->constant) return;
      const Use own = is_float(value->type.dtype) ? use : Use::Other;
      const auto [entry, is_first] = uses.emplace(value.get(), own);
      if (!is_first) entry->second = std::min(entry->second, own);
    });
  }
  return uses;
}

// The constant with its mask-like values of the given signs bounded, or null if it has none.
ValuePtr bounded_constant(const ValuePtr& value, bool negative, bool positive) {
  if (!value->constant || !is_float(value->type.dtype) || !value->constant->has_data()) return {};
  std::vector<float> numbers = value->constant->floats();
  bool changed = false;
  for (float& number : numbers) {
    if (!(negative && number <= -kMaskLike) && !(positive && number >= kMaskLike)) continue;
    number = std::copysign(static_cast<float>(kMaskValue), number);
    changed = true;
  }
  if (!changed) return nullptr;
  return mil::make_value(mil::make_constant(value->type.dtype, shape_of(value), numbers));
}

class MaskBounder {
 public:
  explicit MaskBounder(const mil::Block& body)
      : activations_(find_activations(body)), uses_(find_uses(body, activations_)) {}

  ValuePtr visit(Rewriter& rewriter, const Op& op, PassContext& context) {
    const Use use = use_of(uses_, op);
    const bool is_sum = op.kind == "add" || op.kind == "sub";
    if (op.kind == "sub" && (scalar_of(op.input("x")) == 1 || scalar_of(op.input("y")) == 1)) {
      complements_.insert(op.results[0].get());
    }
    const bool builds_addend = use == Use::Addend && !is_activation(op.results[0]);
    const bool makes_mask =
        op.kind == "mul" && (builds_addend || (use == Use::Term && scales_a_complement(op)));
    if (use == Use::Other || !(is_sum || makes_mask || op.kind == "select")) return nullptr;

    std::vector<mil::Argument> args = op.args;
    bool changed = false;
    for (mil::Argument& argument : args) {
      const bool subtracted = op.kind == "sub" && argument.name == "y";
      ValuePtr& value = argument.values[0];
      // One number for all the scores masks none: it is a shift, which a log-sum-exp keeps.
      // In an addend such as `keep * 1e9 - 1e9` it must be bounded as the factor is.
      if (is_sum && !builds_addend && scalar_of(value) && count_of(op.results[0]) > 1) continue;
      ValuePtr& bounded = bounded_[makes_mask ? 2 : subtracted ? 1 : 0][value];
      if (!bounded) bounded = bounded_constant(value, !subtracted, subtracted || makes_mask);
      // A caller can pass -inf too.
      const bool is_fed = op.kind == "add" && !value->constant && !is_activation(value) &&
                          is_activation(op.results[0]) && !bounds_a_mask(rewriter.source(value));
      if (!bounded && is_fed) bounded = rewriter.apply("maximum", value, kMaskValue);
      if (!bounded || !(value->constant || is_fed)) continue;
      value = bounded;
      changed = true;
    }
    if (!changed) return nullptr;
    context.note(op, Rule::AttentionMask,
                 "its mask is bounded at -10,000, so that fp16 stays finite");
    ValuePtr result = rewriter.emit(op.kind, args);
    if (is_activation(op.results[0])) activations_.insert(result.get());
    return result;
  }

 private:
  bool is_activation(const ValuePtr& value) const { return activations_.contains(value.get()); }

  // Beside scores that are fed, only the spelling `(1 - keep) * -1e9` shows which term is the mask.
  bool scales_a_complement(const Op& op) const {
    return !is_activation(op.results[0]) && (complements_.contains(op.input("x").get()) ||
                                             complements_.contains(op.input("y").get()));
  }

  ValueSet activations_;
  ValueSet complements_;
  Uses uses_;
  mil::Substitution bounded_[3];  // by the signs that were bounded
};

}  // namespace

ValueSet find_masks(const mil::Block& body) {
  ValueSet masks;
  ValueSet others;
  for (const ValuePtr& result : body.results) others.insert(result.get());
  for (auto at = body.ops.rbegin(); at != body.ops.rend(); ++at) {
    const Op& op = *at;
    const auto is_mask = [&](const ValuePtr& value) {
      return masks.contains(value.get()) && !others.contains(value.get());
    };
    const bool keeps_masking =
        has_trait(op, Trait::MovesData) || op.kind == "add" || scales_mildly(op);
    const bool bounds =
        bounds_a_mask(&op) ||
        (keeps_masking && std::all_of(op.results.begin(), op.results.end(), is_mask));
    mil::for_each_operand(op, [&](const ValuePtr& value) {
      if (value->constant) return;
      (bounds ? masks : others).insert(value.get());
    });
  }
  std::erase_if(masks, [&](const mil::Value* value) { return others.contains(value); });
  return masks;
}

void bound_masks(mil::Block& block, PassContext& context) {
  MaskBounder bounder(block);
  Rewriter::run(block, [&](Rewriter& rewriter, const Op& op) {
    return bounder.visit(rewriter, op, context);
  });
}

}  // namespace aneext::compiler
