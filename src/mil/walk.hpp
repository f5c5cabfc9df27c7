#pragma once

#include <functional>
#include <unordered_map>

#include "mil/ir.hpp"

namespace aneext::mil {

/// Visits everything that `op` reads: its arguments, and the operands and results of its blocks.
template <class Visit>
void for_each_operand(const Op& op, const Visit& visit) {
  for (const Argument& argument : op.args) {
    for (const ValuePtr& value : argument.values) visit(value);
  }
  for (const Block& block : op.blocks) {
    for (const Op& inner : block.ops) for_each_operand(inner, visit);
    for (const ValuePtr& value : block.results) visit(value);
  }
}

/// The same, but for the values that its blocks define themselves.
void for_each_outer_operand(const Op& op, const std::function<void(const ValuePtr&)>& visit);

/// Visits the ops of `block` and of the blocks inside them, each before those that it contains.
void for_each_op(const Block& block, const std::function<void(const Op&)>& visit);

/// Visits the blocks inside `block`, innermost first, and then `block`.
void for_each_block(Block& block, const std::function<void(Block&)>& visit);

using Substitution = std::unordered_map<ValuePtr, ValuePtr>;

/// Replaces the values that `op` reads, inside its blocks too.
void substitute(Op& op, const Substitution& replacements);

/// Whether `op` writes a state, itself or in a block. Such an op is never dead.
bool writes_state(const Op& op);

void remove_dead_ops(Block& block);

/// The form that passes and backends work on: no `const` ops, and every default filled in.
void normalize(Block& block);

/// Whether `normalize` and `remove_dead_ops` would leave `block` as it is.
bool is_tidy(const Block& block);

}  // namespace aneext::mil
