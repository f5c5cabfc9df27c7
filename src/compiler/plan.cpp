#include "compiler/plan.hpp"

#include <utility>

#include "core/shape.hpp"
#include "core/text.hpp"
#include "mil/walk.hpp"

namespace aneext::compiler {
namespace {

void require_static_shapes(const mil::Function& function) {
  for (std::size_t i = 0; i < function.inputs.size(); ++i) {
    const Shape& shape = function.body.params[i]->type.shape;
    if (is_static(shape)) continue;
    fail("input ", quote(function.inputs[i].name), " has the free shape ", shape,
         "; fix it with shapes=");
  }
  mil::for_each_op(function.body, [](const mil::Op& op) {
    for (const mil::ValuePtr& result : op.results) {
      if (is_static(result->type.shape)) continue;
      fail(op.describe(), ": its shape ", result->type.shape, " is known only while it runs");
    }
  });
}

}  // namespace

backends::Layout logical_layout(const PlanTensor& tensor, const backends::Layout& port) {
  backends::Layout result{port.dtype, tensor.shape, Shape(tensor.shape.size()), port.size};
  // The last axis lies on the port's width or channels; all the others together on its rows.
  const Shape& engine = tensor.engine_shape;
  Shape order = {0, 1, 2, 3};
  if (tensor.last_axis_is_channels) order = {0, 2, 3, 1};
  auto axis = order.rbegin();
  std::int64_t used = 1;
  for (std::size_t i = tensor.shape.size(); i-- > 0;) {
    while (tensor.shape[i] > 1 && used == engine[static_cast<std::size_t>(*axis)]) {
      ++axis;
      used = 1;
    }
    result.strides[i] = port.strides[static_cast<std::size_t>(*axis)] * used;
    used *= tensor.shape[i];
  }
  return result;
}

Plan make_plan(const mil::Function& function, const PlanOptions& options) {
  require_static_shapes(function);
  Plan plan;
  Segment segment{Device::Cpu, function};
  segment.reason = options.cpu_reason;
  const auto add_tensor = [&](const mil::ValuePtr& value) {
    plan.tensors.push_back({value->type.dtype, value->type.shape});
    return plan.tensors.size() - 1;
  };
  for (std::size_t i = 0; i < function.inputs.size(); ++i) {
    const mil::ValuePtr& param = function.body.params[i];
    const mil::Input& input = function.inputs[i];
    segment.inputs.push_back(add_tensor(param));
    (param->type.is_state() ? plan.states
     : input.initial        ? plan.parameters
                            : plan.inputs)
        .push_back({input.name, segment.inputs.back(), input.initial});
  }
  for (std::size_t i = 0; i < function.outputs.size(); ++i) {
    segment.outputs.push_back(add_tensor(function.body.results[i]));
    plan.outputs.push_back({function.outputs[i], segment.outputs.back()});
  }
  for (const mil::Op& op : function.body.ops) segment.ops.push_back({op.kind, op.origin});
  plan.segments.push_back(std::move(segment));
  return plan;
}

}  // namespace aneext::compiler
