#include "compiler/lower/weights.hpp"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "backends/registry.hpp"
#include "compiler/rewrite/constants.hpp"
#include "compiler/rewrite/kinds.hpp"
#include "compiler/rules/note.hpp"
#include "compiler/rules/target.hpp"
#include "core/dtype.hpp"
#include "mil/walk.hpp"

namespace aneext::compiler {
namespace {

bool rearranges_in_place(const Op& op) {
  return is_reshape(op) || op.kind == "transpose" || op.kind == "slice_by_size";
}

std::string recipe_of(const Op& op) {
  std::string recipe = op.kind;
  for (const mil::Argument& argument : op.args) {
    for (const ValuePtr& value : argument.values) {
      recipe += cat(' ', argument.name);
      const mil::Constant* constant = value->constant.get();
      if (constant != nullptr && constant->has_data() && constant->count() <= 32) {
        recipe += cat(mil::to_string(value->type), constant->data.text(), join(constant->strings));
      } else {
        recipe += cat('@', reinterpret_cast<std::uintptr_t>(value.get()));
      }
    }
  }
  return recipe;
}

}  // namespace

bool Weights::is_fixed(const ValuePtr& value) const {
  return value->constant || definitions_.contains(value.get());
}

bool Weights::defines_weights(const Op& op) const {
  const auto is_tensor = [](const ValuePtr& value) { return value->type.is_tensor(); };
  bool fixed = op.blocks.empty() && !is_random(op) &&
               std::all_of(op.results.begin(), op.results.end(), is_tensor);
  for (const mil::Argument& argument : op.args) {
    for (const ValuePtr& value : argument.values) fixed = fixed && is_fixed(value);
  }
  return fixed;
}

void Weights::add(const Op& op) {
  for (const ValuePtr& result : op.results) definitions_[result.get()] = &op;
}

ValuePtr Weights::derive(Op op) {
  // Arithmetic on weights is done in fp32, whatever their types, and rounded once.
  if (!rearranges_in_place(op) && op.kind != "cast") {
    for (mil::Argument& argument : op.args) {
      for (ValuePtr& value : argument.values) {
        const DType dtype = value->type.dtype;
        const bool is_data = is_float(dtype) || (dtype == DType::Bool && argument.name.size() == 1);
        if (!is_data || dtype == DType::Float32) continue;
        value = derive({"cast", {{"x", value}, {"dtype", mil::text_value("fp32")}}});
      }
    }
  }
  ValuePtr& result = by_recipe_[recipe_of(op)];
  if (!result) {
    mil::Builder builder;
    result = builder.add(std::move(op)).results[0];
    add(derived_.emplace_back(std::move(builder.take()[0])));
  }
  return result;
}

const Op* Weights::definition(const ValuePtr& value) const {
  const auto found = definitions_.find(value.get());
  return found == definitions_.end() ? nullptr : found->second;
}

mil::ConstantPtr Weights::expanded(const ValuePtr& value) { return expanded(value, 0); }

mil::ConstantPtr Weights::expanded(const ValuePtr& value, int depth) {
  constexpr int kLongestRecipe = 100;
  if (value->constant) return value->constant;
  if (const auto found = evaluated_.find(value.get()); found != evaluated_.end())
    return found->second;
  if (depth > kLongestRecipe) refuse(27, "a weight is computed in too many steps");
  if (count_of(value) > kEngineWeightBytes / 2)
    refuse(27, "a weight is larger than a program holds");
  return compute(*definition(value), value, depth + 1);
}

mil::ConstantPtr Weights::compute(const Op& op, const ValuePtr& result, int depth) {
  if (rearranges_in_place(op)) {
    const mil::ConstantPtr x = expanded(op.input("x"), depth);
    if (op.kind == "transpose") return transposed(x, op.integers("perm"));
    if (is_reshape(op)) return reshaped(x, shape_of(result));
    return sliced(x, expanded(op.input("begin"), depth)->integers(), shape_of(result));
  }
  Op known = op;
  bool has_data = true;
  for (mil::Argument& argument : known.args) {
    for (ValuePtr& value : argument.values) {
      value = mil::make_value(expanded(value, depth));
      has_data = has_data && value->constant->has_data();
    }
  }
  if (!has_data) return without_data(result->type.dtype, shape_of(result));
  const std::vector<mil::ConstantPtr> results = backends::evaluate(known);
  for (std::size_t i = 0; i < results.size(); ++i) evaluated_[op.results[i].get()] = results[i];
  return evaluated_[result.get()];
}

ValuePtr Weights::half(const ValuePtr& value) {
  if (value->constant && value->type.dtype == DType::Float16) return value;
  ValuePtr& result = halves_[value];
  if (!result) {
    const mil::ConstantPtr constant = narrowed(expanded(value));
    if (!constant) refuse(28, "it has a constant past 65,504, the largest value of fp16");
    result = mil::make_value(constant, value->name);
  }
  return result;
}

}  // namespace aneext::compiler
