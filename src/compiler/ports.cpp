#include <algorithm>
#include <array>
#include <string_view>
#include <unordered_set>
#include <utility>

#include "compiler/specialize.hpp"
#include "core/dtype.hpp"
#include "core/shape.hpp"
#include "mil/builder.hpp"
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

using ValueSet = std::unordered_set<const mil::Value*>;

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

mil::Op port_cast(const mil::ValuePtr& from, const mil::ValuePtr& to, const std::string& port) {
  mil::Op op{"cast",
             {{"x", from}, {"dtype", mil::text_value(std::string(mil_name(to->type.dtype)))}},
             {to}};
  op.origin.label = port;
  return op;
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

mil::Function with_io_dtype(mil::Function function, DType dtype) {
  const auto differs = [&](const mil::ValuePtr& value) {
    return value->type.is_tensor() && is_float(value->type.dtype) && value->type.dtype != dtype;
  };
  const auto retyped = [&](const mil::ValuePtr& value) {
    return mil::make_value(mil::Type{dtype, value->type.shape}, value->name);
  };
  mil::Block& body = function.body;
  std::vector<mil::Op> ops;
  for (std::size_t i = 0; i < body.params.size(); ++i) {
    if (!differs(body.params[i]) || function.inputs[i].initial) continue;
    const mil::ValuePtr inner = std::exchange(body.params[i], retyped(body.params[i]));
    ops.push_back(port_cast(body.params[i], inner, function.inputs[i].name));
  }
  for (mil::Op& op : body.ops) ops.push_back(std::move(op));
  for (std::size_t i = 0; i < body.results.size(); ++i) {
    if (!differs(body.results[i])) continue;
    const mil::ValuePtr inner = std::exchange(body.results[i], retyped(body.results[i]));
    ops.push_back(port_cast(inner, body.results[i], function.outputs[i]));
  }
  body.ops = std::move(ops);
  return function;
}

}  // namespace aneext::compiler
