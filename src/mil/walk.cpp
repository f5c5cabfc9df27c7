#include "mil/walk.hpp"

#include <algorithm>
#include <unordered_set>

#include "mil/op_table.hpp"

namespace aneext::mil {
namespace {

void replace_values(Values& values, const Substitution& replacements) {
  for (ValuePtr& value : values) {
    const auto found = replacements.find(value);
    if (found != replacements.end()) value = found->second;
  }
}

}  // namespace

void for_each_operand(const Op& op, const std::function<void(const ValuePtr&)>& visit) {
  for (const Argument& argument : op.args) {
    for (const ValuePtr& value : argument.values) visit(value);
  }
  for (const Block& block : op.blocks) {
    for (const Op& inner : block.ops) for_each_operand(inner, visit);
    for (const ValuePtr& value : block.results) visit(value);
  }
}

void for_each_outer_operand(const Op& op, const std::function<void(const ValuePtr&)>& visit) {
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
  std::unordered_set<const Value*> live;
  const auto mark = [&](const ValuePtr& value) { live.insert(value.get()); };
  const auto is_live = [&](const ValuePtr& value) { return live.contains(value.get()); };
  for (const ValuePtr& value : block.results) mark(value);

  std::vector<Op> kept;
  kept.reserve(block.ops.size());
  for (auto op = block.ops.rbegin(); op != block.ops.rend(); ++op) {
    if (std::ranges::none_of(op->results, is_live) && !writes_state(*op)) {
      continue;
    }
    for (Block& inner : op->blocks) remove_dead_ops(inner);
    for_each_operand(*op, mark);
    kept.push_back(std::move(*op));
  }
  std::ranges::reverse(kept);
  block.ops = std::move(kept);
}

void normalize(Block& block) {
  std::erase_if(block.ops, [](const Op& op) { return op.kind == "const"; });
  for (Op& op : block.ops) {
    fill_defaults(op);
    for (Block& inner : op.blocks) normalize(inner);
  }
}

}  // namespace aneext::mil
