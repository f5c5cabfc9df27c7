#include "transforms/rewriter.hpp"

#include <algorithm>
#include <utility>

namespace aneext::transforms {

void Rewriter::run(mil::Block& block, const Pattern& pattern) {
  Rewriter rewriter;
  rewriter.count_uses(block);
  rewriter.ops_.reserve(block.ops.size());
  bool changed = false;
  for (Op& op : block.ops) {
    if (!rewriter.replacements_.empty()) rewriter.update_operands(op);
    rewriter.current_ = &op;
    rewriter.origin_.reset();
    if (const ValuePtr replacement = pattern(rewriter, op)) rewriter.replace({replacement});
    changed = changed || rewriter.current_ == nullptr;
    if (rewriter.current_ != nullptr) rewriter.append(op);
  }
  if (!changed && rewriter.emitted_.empty()) return;
  rewriter.update(block.results);
  std::vector<Op> ops;
  ops.reserve(rewriter.ops_.size());
  for (Op* op : rewriter.ops_) ops.push_back(std::move(*op));
  block.ops = std::move(ops);
  mil::remove_dead_ops(block);
}

void Rewriter::update(Values& values) {
  for (ValuePtr& value : values) {
    if (const ValuePtr* replacement = replacements_.find(value.get())) value = *replacement;
  }
}

void Rewriter::update_operands(Op& op) {
  for (mil::Argument& argument : op.args) update(argument.values);
  for (mil::Block& block : op.blocks) {
    for (Op& inner : block.ops) update_operands(inner);
    update(block.results);
  }
}

void Rewriter::append(Op& op) {
  ops_.push_back(&op);
  for (const ValuePtr& result : op.results) values_[result.get()].producer = &op;
}

ValuePtr Rewriter::emit(std::string kind, std::vector<mil::Argument> args) {
  Op op{std::move(kind), std::move(args)};
  op.origin = origin_ ? *origin_ : current_->origin;
  return insert(mil::with_results(std::move(op)));
}

ValuePtr Rewriter::insert(Op op) {
  op.origin = origin_ ? *origin_ : current_->origin;
  Op& kept = emitted_.emplace_back(std::move(op));
  append(kept);
  unused_.insert(&kept);
  return kept.results[0];
}

void Rewriter::replace(const Values& replacements) {
  const Op& op = *std::exchange(current_, nullptr);
  for (std::size_t i = 0; i < op.results.size(); ++i) {
    const std::size_t uses = std::exchange(values_[op.results[i].get()].uses, 0);
    if (replacements[i] != op.results[i]) replacements_[op.results[i].get()] = replacements[i];
    add_uses(replacements[i], static_cast<std::ptrdiff_t>(uses));
  }
  mil::for_each_operand(op, [&](const ValuePtr& value) { add_uses(value, -1); });
}

// An op that gains its first use, or loses its last, passes that on to its operands.
void Rewriter::add_uses(const ValuePtr& value, std::ptrdiff_t change) {
  pending_.emplace_back(value.get(), change);
  while (!pending_.empty()) {
    const auto [changed, by] = pending_.back();
    pending_.pop_back();
    if (changed->constant) continue;
    Entry& entry = values_[changed];
    entry.uses += static_cast<std::size_t>(by);
    const Op* op = entry.producer;
    if (op == nullptr || mil::writes_state(*op)) continue;
    const bool is_used = std::ranges::any_of(
        op->results, [&](const ValuePtr& result) { return values_[result.get()].uses > 0; });
    if (is_used ? unused_.erase(op) == 0 : !unused_.insert(op).second) continue;
    mil::for_each_operand(*op, [&](const ValuePtr& operand) {
      // A fused op's block can yield the op's own result.
      if (operand != op->results[0]) pending_.emplace_back(operand.get(), is_used ? 1 : -1);
    });
  }
}

Op Rewriter::extract(const ValuePtr& value) {
  // The op is one of `ops_`. What stays behind has no results, and so is dead.
  return std::exchange(const_cast<Op&>(*std::exchange(values_[value.get()].producer, nullptr)), {});
}

}  // namespace aneext::transforms
