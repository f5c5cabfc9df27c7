#include "transforms/fold.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <utility>

#include "core/shape.hpp"
#include "mil/composite.hpp"
#include "mil/emitter.hpp"
#include "mil/op_table.hpp"
#include "mil/unrounded.hpp"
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

// A second copy of each weight would cost much, and change little. Positions and angles are larger
// than weights, so that their rounding shows in a difference or a sine.
bool looks_like_weight(const mil::Constant& exact) {
  constexpr std::int64_t kMaxTableElements = 16384;
  if (exact.count() <= kMaxTableElements) return false;
  float peak = 0;
  std::int64_t large = 0;
  for (std::size_t at = 0; at < exact.data.size(); at += sizeof(float)) {
    float number = 0;
    std::memcpy(&number, exact.data.data() + at, sizeof number);
    peak = std::max(peak, std::abs(number));
    if (std::abs(number) >= 32) ++large;
  }
  return peak >= 0x1p-10F && large < exact.count() / 100;
}

}  // namespace

// As a run on the CPU would: nothing is rounded to fp16 between one op and the next.
std::vector<mil::ConstantPtr> Folder::evaluate_in_fp32(mil::Op op) {
  // Its expansion needs operands of one type.
  if (mil::is_composite(op)) return pool_.evaluate(op);
  const bool is_spelled_out = mil::spells_out_rounding(op);
  if (op.kind == "cast" && op.type("x").dtype == DType::Float32 && !is_spelled_out)
    return pool_.evaluate(op);
  bool reads_rounded = false;
  mil::replace_rounded(op, [&](const mil::ValuePtr& value) {
    reads_rounded = true;
    return mil::make_value(value->constant->unrounded);
  });
  const bool only_moves =
      op.kind != "cast" && has_trait(op, mil::Trait::MovesData | mil::Trait::Reshapes);
  if (only_moves && !reads_rounded) return pool_.evaluate(op);

  const mil::Values declared = op.results;
  for (mil::ValuePtr& result : op.results) {
    if (result->type.dtype == DType::Float16)
      result = mil::make_value(mil::Type{DType::Float32, result->type.shape}, result->name);
  }
  std::vector<mil::ConstantPtr> results = op.kind == "cast" && op.type("x") == op.results[0]->type
                                              ? std::vector{op.input("x")->constant}
                                              : pool_.evaluate(op);
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (declared[i]->type.dtype != DType::Float16) continue;
    const mil::ConstantPtr exact = results[i];
    results[i] = pool_.evaluate(mil::cast_op(mil::make_value(exact), declared[i]))[0];
    const bool is_weight = !only_moves && !is_spelled_out && looks_like_weight(*exact);
    if (is_weight || results[i]->floats() == exact->floats()) continue;
    auto both = std::make_shared<mil::Constant>(*results[i]);
    // A copy, since the operand of a cast may lie in a file that can change.
    both->unrounded =
        mil::make_constant(DType::Float32, exact->type.shape, Bytes::copy_of(exact->data.text()));
    exact->data.require_unchanged();
    results[i] = std::move(both);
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
  if (op.is_constexpr() || has_trait(op, mil::Trait::Random)) return {};
  // A reshape needs neither its operand's data, nor any argument but its result's shape.
  if (has_trait(op, mil::Trait::Reshapes) && op.known("x") != nullptr && op.type("x").is_tensor() &&
      op.constant("x").count() == element_count(type.shape)) {
    return evaluate_in_fp32({op.kind, {*op.find("x")}, op.results});
  }
  if (!reads_only_known_tensors(op) || !can_afford(op)) return {};
  if (mil::ConstantPtr integers = fold_integers(op)) return {std::move(integers)};
  return evaluate_in_fp32(op);
}

}  // namespace aneext::transforms
