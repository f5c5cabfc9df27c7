#include "runtime/loaded_plan.hpp"

#include <algorithm>
#include <utility>

#include "core/text.hpp"
#include "runtime/views.hpp"

namespace aneext::runtime {
namespace {

bool is_visible(const compiler::Plan& plan, TensorId id) {
  return std::ranges::count(plan.outputs, id, &compiler::PlanPort::tensor) > 0 ||
         std::ranges::count(plan.states, id, &compiler::PlanPort::tensor) > 0;
}

}  // namespace

LoadedPlan::LoadedPlan(compiler::Plan loaded, ParameterValues values)
    : plan(std::move(loaded)), parameters(std::move(values)) {
  if (plan.guard) envelope = std::make_unique<Envelope>(*plan.guard, plan.inputs.size());
  for (const compiler::PlanPort& parameter : plan.parameters) {
    const backends::View& value = parameters.at(parameter.name);
    const auto derive = [&](TensorId id, bool is_mask) {
      shared[id] = allocate_view(plan.tensors[id].layout, plan.tensors[id].allocator);
      parameter_copies_.push_back(
          bind_copy(value, shared[id], cat("parameter ", quote(parameter.name)), is_mask));
    };
    if (plan.tensors[parameter.tensor].port) {
      derive(parameter.tensor, false);
    } else {
      shared[parameter.tensor] = value;
    }
    std::erase_if(plan.steps, [&](const compiler::Step& step) {
      const auto* copy = std::get_if<compiler::Copy>(&step);
      const bool converts =
          copy != nullptr && copy->from == parameter.tensor && !is_visible(plan, copy->to);
      if (converts) derive(copy->to, copy->is_mask);
      return converts;
    });
  }
  refresh_parameters();
}

void LoadedPlan::refresh_parameters() const {
  for (const auto& copy : parameter_copies_) copy->run();
}

TensorSpec LoadedPlan::spec(const compiler::PlanPort& port) const {
  const compiler::PlanTensor& tensor = plan.tensors[port.tensor];
  const bool copied = std::ranges::any_of(plan.steps, [&](const auto& step) {
    const auto* copy = std::get_if<compiler::Copy>(&step);
    return copy != nullptr && (copy->from == port.tensor || copy->to == port.tensor);
  });
  return {port.name, tensor.layout.shape, tensor.layout.dtype, tensor.port || !copied,
          tensor.layout.strides};
}

std::string LoadedPlan::describe_copy(TensorId from, TensorId to) const {
  for (const auto& [role, ports] :
       {std::pair{"input ", &plan.inputs}, {"state ", &plan.states}, {"output ", &plan.outputs}}) {
    for (const compiler::PlanPort& port : *ports) {
      if (port.tensor == from || port.tensor == to) return cat(role, quote(port.name));
    }
  }
  return "a tensor between segments";
}

}  // namespace aneext::runtime
