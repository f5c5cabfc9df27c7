#include "compiler/fold.hpp"

#include <algorithm>
#include <utility>

#include "backends/registry.hpp"
#include "compiler/rewrite/constants.hpp"
#include "compiler/rewrite/kinds.hpp"
#include "core/shape.hpp"
#include "core/text.hpp"

namespace aneext::compiler {
namespace {

// A result this small is always folded, and an operand this small is known by its content.
constexpr std::int64_t kSmallElements = 256;
// How many elements one fold, and all the folds of a function, may add to its constants.
constexpr std::int64_t kGrowthOfOneFold = std::int64_t{1} << 22;
constexpr std::int64_t kGrowthOfAllFolds = std::int64_t{1} << 26;

bool has_static_results(const mil::Op& op) {
  return !op.results.empty() &&
         std::all_of(op.results.begin(), op.results.end(), [](const mil::ValuePtr& value) {
           return value->type.is_tensor() && is_static(value->type.shape);
         });
}

bool reads_only_known_tensors(const mil::Op& op) {
  for (const mil::Argument& argument : op.args) {
    for (const mil::ValuePtr& value : argument.values) {
      if (!value->constant || !value->type.is_tensor() || !value->constant->has_data())
        return false;
    }
  }
  return true;
}

std::int64_t elements_in(const std::vector<mil::ValuePtr>& values) {
  std::int64_t count = 0;
  for (const mil::ValuePtr& value : values) {
    count = checked_add(count, element_count(value->type.shape));
  }
  return count;
}

std::int64_t elements_read(const mil::Op& op) {
  std::int64_t count = 0;
  for (const mil::Argument& argument : op.args) count += elements_in(argument.values);
  return count;
}

}  // namespace

std::string FoldCache::key_of(const mil::Op& op) {
  std::string key = op.kind;
  for (const mil::Argument& argument : op.args) {
    for (const mil::ValuePtr& value : argument.values) {
      const mil::Constant& constant = *value->constant;
      key += cat(' ', argument.name, mil::to_string(constant.type));
      if (constant.count() <= kSmallElements) {
        key += constant.data.text();
        for (const std::string& text : constant.strings) key += quote(text);
        continue;
      }
      Identity& identity = identities_[&constant];
      if (identity.constant.expired()) identity = {value->constant, ++numbers_};
      key += cat(identity.number);
    }
  }
  return key;
}

std::vector<mil::ConstantPtr> FoldCache::evaluate(const mil::Op& op) {
  const std::lock_guard lock(mutex_);
  std::vector<Identity>& known = results_[key_of(op)];
  std::vector<mil::ConstantPtr> results;
  for (const Identity& identity : known) {
    if (auto constant = identity.constant.lock()) results.push_back(std::move(constant));
  }
  if (results.size() == op.results.size()) return results;

  if (is_reshape(op)) {
    results = {reshaped(op.input("x")->constant, op.results[0]->type.shape)};
    if (results[0] == op.input("x")->constant) return results;
  } else {
    results = backends::evaluate(op);
  }
  known.resize(results.size());
  for (std::size_t i = 0; i < results.size(); ++i) {
    // A step of a chain that was computed again keeps its number, so the next step is still found.
    known[i] = {results[i], known[i].number != 0 ? known[i].number : ++numbers_};
    identities_[results[i].get()] = known[i];
  }
  return results;
}

bool Folder::can_afford(const mil::Op& op) {
  const std::int64_t growth = elements_in(op.results) - elements_read(op);
  if (growth <= kSmallElements) return true;
  if (growth > kGrowthOfOneFold || elements_added_ + growth > kGrowthOfAllFolds) return false;
  elements_added_ += growth;
  return true;
}

std::vector<mil::ConstantPtr> Folder::fold(const mil::Op& op) {
  if (!op.blocks.empty() || !has_static_results(op)) return {};
  const mil::Type& type = op.results[0]->type;
  if (op.kind == "shape" && is_static(op.shape("x"))) {
    return {mil::make_constant(type.dtype, type.shape, op.shape("x"))};
  }
  if (op.is_constexpr() || is_random(op)) return {};

  const bool known = reads_only_known_tensors(op);
  if (known && cache_ != nullptr && elements_read(op) > kSmallElements) {
    if (is_reshape(op)) return cache_->evaluate(op);
    if (!backends::can_evaluate(op.kind) || !can_afford(op)) return {};
    return cache_->evaluate(op);
  }
  if (is_reshape(op) && op.input("x")->constant && op.type("x").is_tensor() &&
      op.input("x")->constant->count() == element_count(type.shape)) {
    return {reshaped(op.input("x")->constant, type.shape)};
  }
  if (!known || !backends::can_evaluate(op.kind) || !can_afford(op)) return {};
  return backends::evaluate(op);
}

}  // namespace aneext::compiler
