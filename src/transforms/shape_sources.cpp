#include "transforms/shape_sources.hpp"

#include <algorithm>
#include <ranges>
#include <string_view>

#include "core/dtype.hpp"
#include "core/shape.hpp"
#include "mil/op_table.hpp"
#include "mil/walk.hpp"

namespace aneext::transforms {
namespace {

// The padding of a tensor of the highest rank.
constexpr std::int64_t kSettingElements = 16;

bool is_free(const mil::ValuePtr& value) { return !is_static(value->type.shape); }

// Whether the values of an argument, and not only its shape, decide the shapes of the results.
bool decides_shape(const mil::Op& op, std::string_view argument) {
  // Only a size of -1 depends on where the slice begins.
  if (op.kind == "slice_by_size" && argument == "begin" && op.known("size") != nullptr) {
    return !is_static(op.integers("size"));
  }
  return has_trait(op, mil::Trait::ValuesDecideShape) ||
         parameter_of(op, argument).role == mil::Role::Size;
}

void mark_deciding_arguments(const mil::Op& op, ValueSet& needed) {
  for (const mil::Argument& argument : op.args) {
    if (!decides_shape(op, argument.name)) continue;
    for (const mil::ValuePtr& value : argument.values) needed.insert(value.get());
  }
}

void mark_shape_sources(const mil::Block& block, ValueSet& needed) {
  const auto is_needed = [&](const mil::ValuePtr& value) { return needed.contains(value.get()); };
  for (auto op = block.ops.rbegin(); op != block.ops.rend(); ++op) {
    if (std::ranges::any_of(op->results, is_needed) && op->kind != "shape")
      mil::for_each_operand(*op, [&](const mil::ValuePtr& value) { needed.insert(value.get()); });
    for (const mil::Block& inner : op->blocks) mark_shape_sources(inner, needed);
    if (std::ranges::any_of(op->results, is_free)) mark_deciding_arguments(*op, needed);
  }
}

bool is_short_vector(const mil::ValuePtr& value) {
  return value->type.is_tensor() && value->type.rank() <= 1 && !is_free(value) &&
         element_count(value->type.shape) <= kSettingElements;
}

}  // namespace

bool contains_trait(const mil::Op& op, mil::Trait traits) {
  return has_trait(op, traits) || std::ranges::any_of(op.blocks, [&](const mil::Block& block) {
           return std::ranges::any_of(
               block.ops, [&](const mil::Op& inner) { return contains_trait(inner, traits); });
         });
}

bool has_free_results(const mil::Op& op) {
  return std::ranges::any_of(op.results, is_free) ||
         std::ranges::any_of(op.blocks, [](const mil::Block& block) {
           return std::ranges::any_of(block.ops, has_free_results);
         });
}

mil::Values deciding_operands(const mil::Op& op) {
  ValueSet needed;
  mark_deciding_arguments(op, needed);
  if (op.kind != "cond") {
    for (const mil::Block& inner : op.blocks) mark_shape_sources(inner, needed);
  }
  mil::Values found;
  mil::for_each_outer_operand(op, [&](const mil::ValuePtr& value) {
    if (!value->constant && needed.erase(value.get()) > 0) found.push_back(value);
  });
  return found;
}

std::vector<std::string> shape_inputs(const mil::Function& function) {
  ValueSet needed;
  mark_shape_sources(function.body, needed);
  std::vector<std::string> names;
  for (std::size_t i = 0; i < function.inputs.size(); ++i) {
    const mil::ValuePtr& param = function.body.params[i];
    if (needed.contains(param.get()) && param->type.is_tensor()) {
      names.push_back(function.inputs[i].name);
    }
  }
  return names;
}

ValueSet find_dependants(const mil::Block& body, mil::Trait traits) {
  ValueSet found;
  for (const mil::Op& op : body.ops) {
    bool follows = contains_trait(op, traits);
    mil::for_each_operand(
        op, [&](const mil::ValuePtr& value) { follows = follows || found.contains(value.get()); });
    if (!follows || op.kind == "shape") continue;
    for (const mil::ValuePtr& result : op.results) found.insert(result.get());
  }
  return found;
}

const mil::Op* find_rounded_size(const mil::Block& body) {
  constexpr std::int64_t kFewElements = 4;
  const ValueSet activations = find_dependants(body, mil::Trait::Contracts);
  ValueSet needed;
  const auto is_needed = [&](const mil::ValuePtr& value) { return needed.contains(value.get()); };
  for (const mil::Op& op : std::views::reverse(body.ops)) {
    if (op.kind == "shape" || op.kind == "non_zero") continue;
    if (op.blocks.empty() && has_free_results(op)) mark_deciding_arguments(op, needed);
    if (std::ranges::none_of(op.results, is_needed)) continue;
    mil::for_each_operand(op, [&](const mil::ValuePtr& value) { needed.insert(value.get()); });
    const bool rounds = op.kind == "ceil" || op.kind == "floor" || op.kind == "round" ||
                        (op.kind == "cast" && is_float(op.type("x").dtype) &&
                         is_integer(op.results[0]->type.dtype));
    if (rounds && activations.contains(op.input("x").get()) &&
        (is_free(op.results[0]) || element_count(op.shape("x")) > kFewElements))
      return &op;
  }
  return nullptr;
}

ValueSet find_settings(const mil::Function& function) {
  using mil::Trait;
  ValueSet settings;
  for (std::size_t i = 0; i < function.inputs.size(); ++i) {
    const mil::ValuePtr& param = function.body.params[i];
    if (!function.inputs[i].initial && is_short_vector(param)) settings.insert(param.get());
  }
  for (const mil::Op& op : function.body.ops) {
    bool follows =
        has_trait(op, Trait::Elementwise | Trait::MovesData | Trait::Indexed | Trait::Reduces) &&
        std::ranges::none_of(op.results, is_free);
    mil::for_each_operand(op, [&](const mil::ValuePtr& value) {
      follows = follows && (value->constant || settings.contains(value.get()));
    });
    if (!follows) continue;
    for (const mil::ValuePtr& result : op.results) settings.insert(result.get());
  }
  return settings;
}

}  // namespace aneext::transforms
