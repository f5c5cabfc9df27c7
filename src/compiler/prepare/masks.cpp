#include <algorithm>
#include <cmath>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "compiler/prepare/prepare.hpp"
#include "compiler/rewrite/kinds.hpp"
#include "compiler/rewrite/work.hpp"
#include "core/dtype.hpp"

namespace aneext::compiler {
namespace {

// Two of these add up to more than fp16 holds, and nobody means one as a number.
constexpr float kMaskLike = 30000;

// What all the readers of a value have in common; each role includes the one before it. On its way
// to a softmax, a term is added to another computed value, and an addend to a model's scores.
enum class Role : std::uint8_t { Other, Logits, Term, Addend };
using Roles = std::unordered_map<const mil::Value*, Role>;

Role role_of(const Roles& roles, const Op& op) {
  const auto found = op.results.size() == 1 ? roles.find(op.results[0].get()) : roles.end();
  return found == roles.end() ? Role::Other : found->second;
}

// A smaller factor would bring a bounded mask too close to zero.
bool scales_mildly(const Op& op) {
  const auto scaled = as_scaled(op);
  return scaled && scaled->factor >= 1.0 / 32;
}

Role role_of_operands(const Op& op, Role result, const ValueSet& activations) {
  if (op.kind == "softmax" || op.kind == "reduce_log_sum_exp") return Role::Logits;
  if (result == Role::Other) return result;
  if (op.kind == "add" || op.kind == "sub") {
    // With no scores beside it, a value with a large factor is the scores, and no mask.
    if (activations.contains(op.results[0].get())) return Role::Addend;
    return op.known("x") || op.known("y") ? result : std::max(result, Role::Term);
  }
  const bool passes_on = only_moves(op) || scales_mildly(op) || op.kind == "select" ||
                         op.kind == "maximum" || op.kind == "minimum" || op.kind == "reduce_max";
  return passes_on ? result : Role::Other;
}

Roles find_roles(const Code& code, const ValueSet& activations) {
  Roles roles;
  for (const ValuePtr& result : code.results) roles[result.get()] = Role::Other;
  for (auto node = code.nodes.rbegin(); node != code.nodes.rend(); ++node) {
    const Op& op = node->op;
    const Role role = role_of_operands(op, role_of(roles, op), activations);
    mil::for_each_operand(op, [&](const ValuePtr& value) {
      if (value->constant) return;
      const bool is_data = is_float(value->type.dtype);
      const Role own = !is_data                                                ? Role::Other
                       : op.has("attn_mask") && value == op.input("attn_mask") ? Role::Addend
                                                                               : role;
      const auto [entry, is_first] = roles.emplace(value.get(), own);
      if (!is_first) entry->second = std::min(entry->second, own);
    });
  }
  return roles;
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
  explicit MaskBounder(const Code& code)
      : activations_(find_activations(code)), roles_(find_roles(code, activations_)) {}

  ValuePtr visit(Editor& editor, const Op& op) {
    const Role role = role_of(roles_, op);
    const bool is_sum = op.kind == "add" || op.kind == "sub";
    if (op.kind == "sub" && (scalar_of(op.input("x")) == 1 || scalar_of(op.input("y")) == 1)) {
      complements_.insert(op.results[0].get());
    }
    const bool builds_addend = role == Role::Addend && !is_activation(op.results[0]);
    const bool makes_mask =
        op.kind == "mul" && (builds_addend || (role == Role::Term && scales_a_complement(op)));
    if (role == Role::Other || !(is_sum || makes_mask || op.kind == "select")) return nullptr;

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
                          is_activation(op.results[0]);
      if (!bounded && is_fed) bounded = editor.apply("maximum", value, kMaskValue);
      if (!bounded || !(value->constant || is_fed)) continue;
      value = bounded;
      changed = true;
    }
    if (!changed) return nullptr;
    editor.note(35, "its mask is bounded at -10,000, so that fp16 stays finite");
    ValuePtr result = editor.emit(op.kind, args);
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
  Roles roles_;
  mil::Substitution bounded_[3];  // by the signs that were bounded
};

}  // namespace

ValueSet find_masks(const Code& code) {
  ValueSet masks;
  ValueSet others;
  for (const ValuePtr& result : code.results) others.insert(result.get());
  for (auto node = code.nodes.rbegin(); node != code.nodes.rend(); ++node) {
    const Op& op = node->op;
    const auto is_mask = [&](const ValuePtr& value) {
      return masks.contains(value.get()) && !others.contains(value.get());
    };
    const bool keeps_masking = only_moves(op) || op.kind == "add" || scales_mildly(op);
    const bool bounds =
        (op.kind == "maximum" && scalar_of(op.input("y")) == kMaskValue) ||
        (keeps_masking && std::all_of(op.results.begin(), op.results.end(), is_mask));
    mil::for_each_operand(op, [&](const ValuePtr& value) {
      if (value->constant) return;
      (bounds || (op.has("attn_mask") && value == op.input("attn_mask")) ? masks : others)
          .insert(value.get());
    });
  }
  std::erase_if(masks, [&](const mil::Value* value) { return others.contains(value); });
  return masks;
}

void bound_masks(Code& code) {
  MaskBounder bounder(code);
  Editor::sweep(code, [&](Editor& editor, const Op& op) { return bounder.visit(editor, op); });
}

}  // namespace aneext::compiler
