#include "compiler/precision/trial.hpp"

#include "backends/convert.hpp"
#include "backends/registry.hpp"
#include "core/dtype.hpp"
#include "core/host.hpp"
#include "core/text.hpp"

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

Runner::Runner(const mil::Function& function, std::optional<Chip> chip,
               const backends::LoadOptions& options)
    : params_(function.body.params), results_(function.body.results), widens_(!chip) {
  const backends::Backend& backend =
      chip ? backends::emulator_for(*chip) : backends::backend_for(Device::Cpu);
  executable_ = backend.load(function, options).executable;
}

Constants Runner::run(Constants& arguments) const {
  throw_if_stopped();
  const auto port_type = [&](const ValuePtr& port) {
    return widens_ && is_float(port->type.dtype) && port->type.is_tensor() ? DType::Float32
                                                                           : port->type.dtype;
  };
  std::vector<backends::View> inputs;
  std::vector<backends::View> outputs;
  inputs.reserve(params_.size());
  outputs.reserve(results_.size());
  for (const ValuePtr& port : params_)
    inputs.push_back(view_in(port_type(port), shape_of(port), arguments[inputs.size()].get()));
  for (const ValuePtr& port : results_) outputs.push_back(view_in(port_type(port), shape_of(port)));
  executable_->bind(inputs, outputs)->run();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (params_[i]->type.is_state()) arguments[i] = constant_of(inputs[i]);
  }
  Constants results;
  results.reserve(outputs.size());
  for (const backends::View& view : outputs) results.push_back(constant_of(view));
  return results;
}

mil::Function function_of(const mil::Function& function, mil::Block body) {
  mil::Function made{.opset = function.opset, .body = std::move(body)};
  for (const mil::Input& input : function.inputs) made.inputs.push_back({input.name});
  for (std::size_t i = 0; i < made.body.results.size(); ++i)
    made.outputs.push_back(cat("result ", i));
  return made;
}

Constants run_body(const mil::Function& function, mil::Block body, Constants arguments,
                   const backends::LoadOptions& options) {
  if (body.results.empty()) return {};
  return Runner(function_of(function, std::move(body)), {}, options).run(arguments);
}

mil::Block observed(const mil::Block& body,
                    const std::function<ValuePtr(mil::Emitter&, const ValuePtr&)>& observe) {
  mil::Block probe{body.params, {}, {}};
  OpList list;
  const auto visit = [&](const Values& values) {
    for (const ValuePtr& value : values) {
      if (ValuePtr seen = observe(list, value)) probe.results.push_back(std::move(seen));
    }
  };
  visit(body.params);
  for (const Op& op : body.ops) {
    list.builder.keep(op);
    visit(op.results);
  }
  probe.ops = list.builder.take();
  mil::remove_dead_ops(probe);
  return probe;
}

}  // namespace aneext::compiler
