#include "transforms/lazy_constants.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "mil/emitter.hpp"
#include "mil/walk.hpp"

namespace aneext::transforms {

void LazyConstants::add(const mil::Op& op, const mil::ValuePtr& by_content) {
  Definition made{&op};
  mil::for_each_operand(op, [&](const mil::ValuePtr& value) {
    if (const Definition* operand = find(value)) {
      made.depth = std::max(made.depth, operand->depth + 1);
      made.max_elements = std::max(made.max_elements, operand->max_elements);
    }
  });
  for (std::size_t i = 0; i < op.results.size(); ++i) {
    made.identity = pool_.identity(op, i, [&](const mil::ValuePtr& value) {
      return value == by_content ? content_of(*value->constant) : identity(value);
    });
    made.max_elements = std::max(made.max_elements, count_of(op.results[i]));
    definitions_[op.results[i].get()] = made;
  }
}

const LazyConstants::Definition* LazyConstants::find(const mil::ValuePtr& value) const {
  const auto found = definitions_.find(value.get());
  return found == definitions_.end() ? nullptr : &found->second;
}

const LazyConstants::Definition& LazyConstants::definition_of(const mil::ValuePtr& value) const {
  const Definition* definition = find(value);
  if (definition == nullptr) fail(quote(value->name), " must be a constant");
  return *definition;
}

std::string LazyConstants::identity(const mil::ValuePtr& value) const {
  return value->constant ? pool_.identity(value->constant) : definition_of(value).identity;
}

mil::ConstantPtr LazyConstants::evaluate(const mil::ValuePtr& value, Memo& memo) const {
  if (value->constant) return value->constant;
  const Definition& definition = definition_of(value);
  if (memo.contains(definition.identity)) return memo.at(definition.identity);
  mil::Op op = *definition.op;
  for (mil::Argument& argument : op.args) {
    for (mil::ValuePtr& operand : argument.values)
      operand = mil::make_value(evaluate(operand, memo));
  }
  const std::vector<mil::ConstantPtr> results = pool_.evaluate(op);
  // Keeping a rearranged weight would double its memory to save little time.
  if (is_rearrangement(op)) return results[0];
  for (std::size_t i = 0; i < results.size(); ++i) memo[identity(op.results[i])] = results[i];
  return memo.at(definition.identity);
}

}  // namespace aneext::transforms
