#include <utility>
#include <vector>

#include "core/dtype.hpp"
#include "mil/emitter.hpp"
#include "transforms/specialize.hpp"

namespace aneext::transforms {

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
    ops.push_back(cast_op(body.params[i], inner));
    ops.back().origin.label = function.inputs[i].name;
  }
  for (mil::Op& op : body.ops) ops.push_back(std::move(op));
  for (std::size_t i = 0; i < body.results.size(); ++i) {
    if (!differs(body.results[i])) continue;
    const mil::ValuePtr inner = std::exchange(body.results[i], retyped(body.results[i]));
    ops.push_back(cast_op(inner, body.results[i]));
    ops.back().origin.label = function.outputs[i];
  }
  body.ops = std::move(ops);
  return function;
}

}  // namespace aneext::transforms
