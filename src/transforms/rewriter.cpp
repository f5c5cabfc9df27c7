#include "transforms/rewriter.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

namespace aneext::transforms {

void Rewriter::run(mil::Block& block, const Pattern& pattern) {
  Rewriter rewriter;
  rewriter.count_uses(block);
  bool changed = false;
  for (Op& op : block.ops) {
    if (!rewriter.replacements_.empty()) mil::substitute(op, rewriter.replacements_);
    rewriter.current_ = &op;
    rewriter.origin_.reset();
    if (const ValuePtr replacement = pattern(rewriter, op)) rewriter.replace({replacement});
    changed = changed || rewriter.current_ == nullptr;
    if (rewriter.current_ != nullptr) rewriter.append(std::move(op));
  }
  for (ValuePtr& result : block.results) {
    if (rewriter.replacements_.contains(result)) result = rewriter.replacements_.at(result);
  }
  block.ops.assign(std::make_move_iterator(rewriter.ops_.begin()),
                   std::make_move_iterator(rewriter.ops_.end()));
  if (changed || !rewriter.unused_.empty()) mil::remove_dead_ops(block);
}

const Op& Rewriter::append(Op op) {
  const Op& kept = ops_.emplace_back(std::move(op));
  for (const ValuePtr& result : kept.results) values_[result.get()].producer = &kept;
  return kept;
}

ValuePtr Rewriter::emit(std::string kind, std::vector<mil::Argument> args) {
  Op op{std::move(kind), std::move(args)};
  op.origin = origin_ ? *origin_ : current_->origin;
  return insert(mil::with_results(std::move(op)));
}

ValuePtr Rewriter::insert(Op op) {
  op.origin = origin_ ? *origin_ : current_->origin;
  const Op& kept = append(std::move(op));
  unused_.insert(&kept);
  return kept.results[0];
}

void Rewriter::replace(const Values& replacements) {
  const Op& op = *std::exchange(current_, nullptr);
  for (std::size_t i = 0; i < op.results.size(); ++i) {
    const std::size_t uses = std::exchange(values_[op.results[i].get()].uses, 0);
    if (replacements[i] != op.results[i]) replacements_[op.results[i]] = replacements[i];
    add_uses(replacements[i], static_cast<std::ptrdiff_t>(uses));
  }
  mil::for_each_operand(op, [&](const ValuePtr& value) { add_uses(value, -1); });
}

// An op that gains its first use, or loses its last, passes that on to its operands.
void Rewriter::add_uses(const ValuePtr& value, std::ptrdiff_t change) {
  std::vector<std::pair<const mil::Value*, std::ptrdiff_t>> pending = {{value.get(), change}};
  while (!pending.empty()) {
    const auto [changed, by] = pending.back();
    pending.pop_back();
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
      if (operand != op->results[0]) pending.emplace_back(operand.get(), is_used ? 1 : -1);
    });
  }
}

Op Rewriter::extract(const ValuePtr& value) {
  // The op is one of `ops_`. What stays behind has no results, and so is dead.
  return std::exchange(const_cast<Op&>(*std::exchange(values_.at(value.get()).producer, nullptr)),
                       {});
}

}  // namespace aneext::transforms
