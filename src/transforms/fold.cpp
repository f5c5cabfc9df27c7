#include "transforms/fold.hpp"

#include <algorithm>
#include <utility>

#include "core/shape.hpp"
#include "mil/op_table.hpp"
#include "transforms/fold_integers.hpp"

namespace aneext::transforms {
namespace {

// A result this small is always folded.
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
  if (op.is_constexpr() || has_trait(op, mil::Trait::Random)) return {};
  // A reshape needs neither its operand's data, nor any argument but its result's shape.
  if (has_trait(op, mil::Trait::Reshapes) && op.known("x") != nullptr && op.type("x").is_tensor() &&
      op.constant("x").count() == element_count(type.shape)) {
    return pool_.evaluate({op.kind, {*op.find("x")}, op.results});
  }
  if (!reads_only_known_tensors(op) || !can_afford(op)) return {};
  if (mil::ConstantPtr integers = fold_integers(op)) return {std::move(integers)};
  return pool_.evaluate(op);
}

}  // namespace aneext::transforms
