#include "runtime/in_place.hpp"

#include <algorithm>

#include "core/dtype.hpp"

namespace aneext::runtime {

InPlacePorts::InPlacePorts(const compiler::Plan& plan, backends::Binding& binding) {
  const auto* segment = std::get_if<compiler::Segment>(&plan.steps.at(0));
  if (segment == nullptr || segment->device != Device::Cpu) return;
  binding_ = &binding;
  const auto match = [&](const std::vector<compiler::PlanPort>& ports,
                         const std::vector<compiler::TensorId>& ids) {
    std::vector<Port> matched(ports.size());
    for (std::size_t i = 0; i < ports.size(); ++i) {
      const compiler::TensorId id = ports[i].tensor;
      const backends::Layout& layout = plan.tensors[id].layout;
      // Copying a bool turns any other byte than 0 into 1.
      if (layout.size < backends::kMappedBytes || !layout.is_dense() ||
          layout.dtype == DType::Bool || std::ranges::count(ids, id) != 1 ||
          std::ranges::count(ports, id, &compiler::PlanPort::tensor) != 1) {
        continue;
      }
      matched[i] = {static_cast<std::size_t>(std::ranges::find(ids, id) - ids.begin()), layout};
    }
    return matched;
  };
  inputs_ = match(plan.inputs, segment->inputs);
  outputs_ = match(plan.outputs, segment->outputs);
}

bool InPlacePorts::borrow(std::size_t input, const ArrayRef& array) {
  if (binding_ == nullptr) return false;
  const Port& port = inputs_[input];
  if (!port.index || array.dtype != port.layout.dtype ||
      !same_strides(port.layout.shape, array.strides, port.layout.strides) ||
      reinterpret_cast<std::uintptr_t>(array.data) % item_size(array.dtype) != 0) {
    return false;
  }
  is_moved_ = true;
  return binding_->borrow_input(*port.index, array.data);
}

void InPlacePorts::divert_outputs() {
  for (Port& port : outputs_) {
    if (!port.index) continue;
    is_moved_ = true;
    port.memory = binding_->divert_output(*port.index);
  }
}

void InPlacePorts::restore() noexcept {
  if (!is_moved_) return;
  is_moved_ = false;
  binding_->restore_ports();
  for (Port& port : outputs_) port.memory = nullptr;
}

}  // namespace aneext::runtime
