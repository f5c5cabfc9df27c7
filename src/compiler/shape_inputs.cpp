#include <algorithm>
#include <array>
#include <string_view>

#include "compiler/rewrite/code.hpp"
#include "compiler/specialize.hpp"
#include "core/shape.hpp"
#include "mil/walk.hpp"

namespace aneext::compiler {
namespace {

// Whether the values of an argument, and not only its shape, decide the shapes of the results.
bool decides_shape(const mil::Op& op, std::string_view argument) {
  static constexpr auto kNames = std::to_array<std::string_view>({"shape",
                                                                  "reps",
                                                                  "begin",
                                                                  "end",
                                                                  "stride",
                                                                  "size",
                                                                  "pad",
                                                                  "k",
                                                                  "one_hot_vector_size",
                                                                  "start",
                                                                  "step",
                                                                  "axes",
                                                                  "axis",
                                                                  "split_sizes",
                                                                  "crop_height",
                                                                  "crop_width",
                                                                  "output_shape",
                                                                  "scale_factor_height",
                                                                  "scale_factor_width",
                                                                  "elem_shape"});
  if (op.kind == "slice_update" ||
      (op.kind == "slice_by_size" && argument == "begin" && op.known("size") != nullptr &&
       is_static(op.integers("size")))) {
    return false;
  }
  return op.kind == "non_zero" || std::find(kNames.begin(), kNames.end(), argument) != kNames.end();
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
      if (op->kind == "cond" || decides_shape(*op, argument.name)) {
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

}  // namespace aneext::compiler
