#include <algorithm>
#include <string_view>

#include "core/shape.hpp"
#include "mil/op_table.hpp"
#include "mil/walk.hpp"
#include "transforms/specialize.hpp"
#include "transforms/use_def.hpp"

namespace aneext::transforms {
namespace {

// Whether the values of an argument, and not only its shape, decide the shapes of the results.
bool decides_shape(const mil::Op& op, std::string_view argument) {
  // Only a size of -1 depends on where the slice begins.
  if (op.kind == "slice_by_size" && argument == "begin" && op.known("size") != nullptr) {
    return !is_static(op.integers("size"));
  }
  return has_trait(op, mil::Trait::ValuesDecideShape) ||
         parameter_of(op, argument).role == mil::Role::Size;
}

void mark_shape_sources(const mil::Block& block, ValueSet& needed) {
  const auto mark = [&](const mil::ValuePtr& value) { needed.insert(value.get()); };
  for (auto op = block.ops.rbegin(); op != block.ops.rend(); ++op) {
    bool is_needed = false;
    bool is_free = false;
    for (const mil::ValuePtr& result : op->results) {
      is_needed = is_needed || needed.contains(result.get());
      is_free = is_free || !is_static(result->type.shape);
    }
    if (is_needed && op->kind != "shape") mil::for_each_operand(*op, mark);
    for (const mil::Block& inner : op->blocks) mark_shape_sources(inner, needed);
    if (!is_free) continue;
    for (const mil::Argument& argument : op->args) {
      if (decides_shape(*op, argument.name)) {
        std::for_each(argument.values.begin(), argument.values.end(), mark);
      }
    }
  }
}

}  // namespace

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

}  // namespace aneext::transforms
