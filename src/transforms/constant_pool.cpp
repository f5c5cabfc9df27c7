#include "transforms/constant_pool.hpp"

#include <algorithm>
#include <utility>

#include "core/text.hpp"
#include "mil/emitter.hpp"
#include "mil/op_table.hpp"
#include "mil/rearrange.hpp"
#include "mil/walk.hpp"

namespace aneext::transforms {
namespace {

constexpr std::int64_t kSmallCount = 256;
// Of recipes, in each of two generations.
constexpr std::size_t kMaxRecipeBytes = std::size_t{8} << 20;

// Each specialisation makes its small constants anew, so their addresses say nothing.
bool goes_by_content(const mil::Constant& constant) {
  return constant.has_data() && constant.type.is_tensor() && constant.count() <= kSmallCount;
}

std::vector<mil::ConstantPtr> compute(const mil::Op& op, Evaluator evaluator) {
  if (is_rearrangement(op)) {
    const mil::ConstantPtr& x = op.input("x")->constant;
    const Shape& shape = shape_of(op.results[0]);
    const mil::ConstantPtr y = op.kind == "transpose"       ? transposed(x, op.integers("perm"))
                               : op.kind == "slice_by_size" ? sliced(x, op.integers("begin"), shape)
                                                            : reshaped(x, shape);
    x->data.require_unchanged();
    return {y};
  }
  bool has_data = true;
  mil::for_each_operand(
      op, [&](const mil::ValuePtr& value) { has_data = has_data && value->constant->has_data(); });
  if (has_data) return evaluator(op);
  std::vector<mil::ConstantPtr> results;
  results.reserve(op.results.size());
  for (const mil::ValuePtr& result : op.results)
    results.push_back(mil::without_data(result->type.dtype, shape_of(result)));
  return results;
}

}  // namespace

std::string content_of(const mil::Constant& constant) {
  std::string text = cat(constant.type.dtype, constant.type.shape, '=', constant.data.text());
  for (const std::string& string : constant.strings) text += quote(string);
  if (constant.unrounded) text += content_of(*constant.unrounded);
  return text;
}

bool is_rearrangement(const mil::Op& op) {
  return has_trait(op, mil::Trait::Reshapes) ||
         ((op.kind == "transpose" || op.kind == "slice_by_size") && count_of(op.results[0]) > 0);
}

std::vector<mil::ConstantPtr> ConstantPool::evaluate(const mil::Op& op) {
  // A large result needs an identity, or what is derived from it would get a new recipe each time.
  bool is_small = std::ranges::all_of(
      op.results, [](const mil::ValuePtr& result) { return count_of(result) <= kSmallCount; });
  mil::for_each_operand(op, [&](const mil::ValuePtr& value) {
    is_small = is_small && goes_by_content(*value->constant);
  });
  if (is_small) return compute(op, evaluator_);

  const std::lock_guard lock(mutex_);
  std::vector<mil::ConstantPtr> computed;
  std::vector<mil::ConstantPtr> results;
  for (std::size_t i = 0; i < op.results.size(); ++i) {
    const std::string key =
        identity(op, i, [&](const mil::ValuePtr& value) { return identity(value->constant); });
    results.push_back(std::static_pointer_cast<const mil::Constant>(derive(key, [&] {
      if (computed.empty()) computed = compute(op, evaluator_);
      return computed[i];
    })));
    Known& known = constants_[results[i].get()];
    if (known.constant.expired()) known = {results[i], key};
  }
  return results;
}

std::string ConstantPool::identity(const mil::ConstantPtr& constant) {
  if (goes_by_content(*constant)) return content_of(*constant);
  const std::lock_guard lock(mutex_);
  // Another constant may have had this address.
  Known& known = constants_[constant.get()];
  if (known.constant.expired()) known = {constant, cat('#', ++numbers_, ';')};
  return known.identity;
}

std::string ConstantPool::identity(const mil::Op& op, std::size_t result,
                                   const Identify& identify) {
  std::string recipe = cat(op.kind, mil::to_string(op.results[result]->type), result);
  for (const mil::Argument& argument : op.args) {
    for (const mil::ValuePtr& value : argument.values)
      recipe += cat(' ', argument.name, ':', identify(value));
  }
  return number_for(std::move(recipe));
}

std::string ConstantPool::number_for(std::string recipe) {
  const std::lock_guard lock(mutex_);
  if (recipe_bytes_ > kMaxRecipeBytes) {
    older_recipes_ = std::exchange(recipes_, {});
    recipe_bytes_ = 0;
  }
  const auto [entry, is_new] = recipes_.try_emplace(std::move(recipe));
  if (is_new) {
    const auto older = older_recipes_.find(entry->first);
    entry->second = older != older_recipes_.end() ? older->second : ++numbers_;
    recipe_bytes_ += entry->first.size() + sizeof *entry;
  }
  return cat('#', entry->second, ';');
}

std::shared_ptr<const void> ConstantPool::derive(const std::string& key, const Make& make) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<const void> made = derived_[key].lock();
  if (made) return made;
  made = make();
  drop_expired_entries();
  derived_[key] = made;
  return made;
}

void ConstantPool::drop_expired_entries() {
  if (derived_.size() + constants_.size() < sweep_at_) return;
  std::erase_if(derived_, [](const auto& entry) { return entry.second.expired(); });
  std::erase_if(constants_, [](const auto& entry) { return entry.second.constant.expired(); });
  sweep_at_ = 2 * (derived_.size() + constants_.size()) + 64;
}

}  // namespace aneext::transforms
