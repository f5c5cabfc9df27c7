#include "compiler/precision/trial.hpp"

#include "backends/convert.hpp"
#include "backends/registry.hpp"
#include "core/dtype.hpp"

namespace aneext::compiler {
namespace {

backends::View view_in(DType dtype, const Shape& shape, const mil::Constant* from = nullptr) {
  backends::View view = backends::allocate_view(backends::Layout::dense(dtype, shape));
  if (from != nullptr) {
    backends::Conversion(backends::Layout::dense(from->type.dtype, shape), view.layout)
        .run(from->data.data(), view.buffer->data());
  }
  return view;
}

}  // namespace

std::vector<mil::ConstantPtr> run_function(const mil::Function& function,
                                           std::vector<mil::ConstantPtr>& arguments,
                                           std::optional<Chip> chip) {
  const auto port_type = [&](const ValuePtr& port) {
    return !chip && is_float(port->type.dtype) && port->type.is_tensor() ? DType::Float32
                                                                         : port->type.dtype;
  };
  std::vector<backends::View> inputs;
  std::vector<backends::View> outputs;
  inputs.reserve(function.body.params.size());
  outputs.reserve(function.body.results.size());
  for (const ValuePtr& port : function.body.params) {
    inputs.push_back(view_in(port_type(port), shape_of(port), arguments[inputs.size()].get()));
  }
  for (const ValuePtr& port : function.body.results)
    outputs.push_back(view_in(port_type(port), shape_of(port)));
  const backends::Backend& backend =
      chip ? backends::emulator_for(*chip) : backends::backend_for(Device::Cpu);
  backend.load(function, {}).executable->bind(inputs, outputs)->run();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (function.body.params[i]->type.is_state()) arguments[i] = constant_of(inputs[i]);
  }
  std::vector<mil::ConstantPtr> results;
  results.reserve(outputs.size());
  for (const backends::View& view : outputs) results.push_back(constant_of(view));
  return results;
}

}  // namespace aneext::compiler
