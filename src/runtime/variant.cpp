#include "runtime/variant.hpp"

#include <algorithm>
#include <utility>

#include "core/text.hpp"
#include "runtime/views.hpp"

namespace aneext::runtime {

Variant::Variant(LoadedPlan loaded, const ParameterValues& values,
                 std::shared_ptr<ProgramCore> program)
    : core(std::move(program)),
      patches(std::move(loaded.plan.patches)),
      inputs(loaded.plan.inputs),
      outputs(loaded.plan.outputs),
      states(loaded.plan.states) {
  compiler::Plan& plan = loaded.plan;
  for (const compiler::PlanTensor& tensor : plan.tensors) {
    tensors.push_back({backends::Layout::dense(tensor.dtype, tensor.shape)});
  }
  for (const compiler::Copy& copy : plan.before) add_copy(copy);
  for (std::size_t i = 0; i < plan.segments.size(); ++i) {
    add_segment(plan.segments[i], loaded.segments[i], static_cast<int>(i), plan.tensors);
    placement.push_back(std::move(loaded.segments[i].placement));
  }
  for (const compiler::Copy& copy : plan.after) add_copy(copy);
  share_parameters(plan, values);
  count_uses();
}

void Variant::add_copy(const compiler::Copy& copy) {
  steps.push_back({.executable = nullptr,
                   .inputs = {copy.from},
                   .outputs = {copy.to},
                   .copies_mask = copy.is_mask});
}

void Variant::add_segment(const compiler::Segment& planned, const LoadedSegment& loaded, int index,
                          std::vector<compiler::PlanTensor>& planned_tensors) {
  Step step{loaded.executable, planned.inputs, planned.outputs, index, loaded.engine_ports};
  // The first engine port to touch a tensor decides its layout. One that disagrees gets a tensor
  // of its own.
  const auto claim = [&](TensorId id, const backends::Layout& port) {
    if (tensors[id].port && tensors[id].port != port) {
      planned_tensors.push_back(compiler::PlanTensor(planned_tensors[id]));
      id = tensors.size();
      tensors.push_back({});
    }
    const compiler::PlanTensor& tensor = planned_tensors[id];
    tensors[id].layout =
        tensor.engine_shape.empty() ? port : compiler::logical_layout(tensor, port);
    tensors[id].port = port;
    tensors[id].surface = loaded.placement.device == Device::Ane;
    return id;
  };
  if (loaded.engine_ports) {
    for (std::size_t i = 0; i < step.inputs.size(); ++i) {
      step.inputs[i] = claim(planned.inputs[i], loaded.executable->inputs().at(i));
      if (step.inputs[i] != planned.inputs[i]) add_copy({planned.inputs[i], step.inputs[i]});
    }
    // No earlier step has touched what this one writes.
    for (std::size_t i = 0; i < step.outputs.size(); ++i) {
      claim(planned.outputs[i], loaded.executable->outputs().at(i));
    }
  }
  steps.push_back(std::move(step));
}

void Variant::share_parameters(const compiler::Plan& plan, const ParameterValues& values) {
  for (const compiler::NamedTensor& parameter : plan.parameters) {
    const backends::View& value = values.at(parameter.name);
    const std::string what = cat("parameter ", quote(parameter.name));
    const auto derive = [&](Storage& storage, bool is_mask) {
      storage.shared = allocate_view(storage.layout, storage.surface);
      parameter_copies_.push_back(bind_copy(value, *storage.shared, what, is_mask));
    };
    Storage& own = tensors[parameter.tensor];
    if (own.port) {
      derive(own, false);
    } else {
      own.shared = value;
    }
    for (const compiler::Copy& copy : plan.before) {
      if (copy.from == parameter.tensor) derive(tensors[copy.to], copy.is_mask);
    }
  }
  std::erase_if(steps, [&](const Step& step) {
    return !step.executable && tensors[step.outputs[0]].shared.has_value();
  });
  refresh_parameters();
}

void Variant::count_uses() {
  constexpr std::size_t kBriefSteps = 8;
  constexpr std::size_t kBriefBytes = 16 << 10;
  brief = steps.size() <= kBriefSteps;
  for (const Step& step : steps) {
    for (const std::vector<TensorId>* ids : {&step.inputs, &step.outputs}) {
      for (const TensorId id : *ids) {
        ++tensors[id].uses;
        if (!step.executable) tensors[id].converted = true;
      }
    }
    brief = brief && (step.executable ? backends::cpu::is_brief(*step.executable)
                                      : tensors[step.inputs[0]].layout.size <= kBriefBytes);
  }
  brief = brief && patches.size() <= kBriefSteps;
}

void Variant::refresh_parameters() const {
  for (const auto& copy : parameter_copies_) copy->run();
}

TensorSpec Variant::spec(const compiler::NamedTensor& port) const {
  const Storage& storage = tensors[port.tensor];
  return {port.name, storage.layout.shape, storage.layout.dtype, storage.port || !storage.converted,
          storage.layout.strides};
}

std::string Variant::describe_copy(TensorId from, TensorId to) const {
  for (const auto& [role, ports] :
       {std::pair{"input ", &inputs}, {"state ", &states}, {"output ", &outputs}}) {
    for (const compiler::NamedTensor& port : *ports) {
      if (port.tensor == from || port.tensor == to) return cat(role, quote(port.name));
    }
  }
  return "a tensor between segments";
}

}  // namespace aneext::runtime
