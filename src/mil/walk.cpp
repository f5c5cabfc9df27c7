#include "mil/walk.hpp"

#include <algorithm>
#include <unordered_set>

#include "core/pointer_map.hpp"
#include "mil/op_table.hpp"

namespace aneext::mil {
namespace {

void replace_values(Values& values, const Substitution& replacements) {
  for (ValuePtr& value : values) {
    const auto found = replacements.find(value);
    if (found != replacements.end()) value = found->second;
  }
}

/// What is read by the ops that a backward sweep has kept.
class LiveValues {
 public:
  explicit LiveValues(const Block& block) {
    live_.reserve(block.ops.size());
    for (const ValuePtr& value : block.results) live_[value.get()] = true;
    // Only a `const` op defines a constant.
    skips_constants_ = std::ranges::none_of(block.ops, [](const Op& op) {
      return std::ranges::any_of(op.results,
                                 [](const ValuePtr& value) { return !!value->constant; });
    });
  }

  bool needs(const Op& op) const {
    const auto is_live = [&](const ValuePtr& value) { return live_.find(value.get()) != nullptr; };
    return std::ranges::any_of(op.results, is_live) || writes_state(op);
  }

  void add_operands(const Op& op) {
    for_each_operand(op, [&](const ValuePtr& value) {
      if (!skips_constants_ || !value->constant) live_[value.get()] = true;
    });
  }

 private:
  PointerMap<Value, bool> live_;
  bool skips_constants_ = false;
};

}  // namespace

void for_each_outer_operand(const Op& op, const std::function<void(const ValuePtr&)>& visit) {
  if (op.blocks.empty()) return for_each_operand(op, visit);
  std::unordered_set<const Value*> inner;
  const auto add_params = [&](const Op& owner) {
    for (const Block& block : owner.blocks) {
      for (const ValuePtr& param : block.params) inner.insert(param.get());
    }
  };
  add_params(op);
  for (const Block& block : op.blocks) {
    for_each_op(block, [&](const Op& nested) {
      add_params(nested);
      for (const ValuePtr& result : nested.results) inner.insert(result.get());
    });
  }
  for_each_operand(op, [&](const ValuePtr& value) {
    if (!inner.contains(value.get())) visit(value);
  });
}

void for_each_op(const Block& block, const std::function<void(const Op&)>& visit) {
  for (const Op& op : block.ops) {
    visit(op);
    for (const Block& inner : op.blocks) for_each_op(inner, visit);
  }
}

void for_each_block(Block& block, const std::function<void(Block&)>& visit) {
  for (Op& op : block.ops) {
    for (Block& inner : op.blocks) for_each_block(inner, visit);
  }
  visit(block);
}

void substitute(Op& op, const Substitution& replacements) {
  for (Argument& argument : op.args) replace_values(argument.values, replacements);
  for (Block& block : op.blocks) {
    for (Op& inner : block.ops) substitute(inner, replacements);
    replace_values(block.results, replacements);
  }
}

bool writes_state(const Op& op) {
  return has_trait(op, Trait::WritesState) ||
         std::ranges::any_of(op.blocks, [](const Block& block) {
           return std::ranges::any_of(block.ops, writes_state);
         });
}

void remove_dead_ops(Block& block) {
  LiveValues live(block);
  auto kept = block.ops.rbegin();
  for (auto op = block.ops.rbegin(); op != block.ops.rend(); ++op) {
    if (!live.needs(*op)) continue;
    for (Block& inner : op->blocks) remove_dead_ops(inner);
    live.add_operands(*op);
    if (kept != op) *kept = std::move(*op);
    ++kept;
  }
  block.ops.erase(block.ops.begin(), kept.base());
}

void normalize(Block& block) {
  std::erase_if(block.ops, [](const Op& op) { return op.kind == "const"; });
  for (Op& op : block.ops) {
    fill_defaults(op);
    for (Block& inner : op.blocks) normalize(inner);
  }
}

bool is_tidy(const Block& block) {
  LiveValues live(block);
  for (auto op = block.ops.rbegin(); op != block.ops.rend(); ++op) {
    if (!live.needs(*op) || !has_defaults(*op) || !std::ranges::all_of(op->blocks, is_tidy))
      return false;
    live.add_operands(*op);
  }
  return true;
}

}  // namespace aneext::mil
