#include "compiler/precision/emulation.hpp"

#include <algorithm>

#include "backends/convert.hpp"
#include "compiler/layout/port_form.hpp"
#include "core/dtype.hpp"
#include "mil/rearrange.hpp"

namespace aneext::compiler {
namespace {

mil::ConstantPtr through_port(const mil::Constant& constant, backends::Overflow overflow) {
  const backends::View port =
      backends::allocate_view(backends::Layout::dense(DType::Float16, constant.type.shape));
  backends::Conversion(backends::Layout::dense(constant.type.dtype, constant.type.shape),
                       port.layout, overflow)
      .run(constant.data.data(), port.buffer->data());
  return constant_of(port);
}

std::vector<TypedPort> in_own_types(const Values& values) {
  std::vector<TypedPort> ports;
  for (const ValuePtr& value : values) ports.push_back({value, value->type.dtype});
  return ports;
}

}  // namespace

Constants Memory::read(const Values& values) const {
  Constants contents;
  for (const ValuePtr& value : values) contents.push_back(contents_.at(value.get()));
  return contents;
}

void Memory::write(const Values& values, const Constants& contents) {
  for (std::size_t i = 0; i < values.size(); ++i) contents_[values[i].get()] = contents[i];
}

ClusterRunner::ClusterRunner(Compilation& compilation, const Cluster& cluster, Device device)
    : target_(compilation.target()), cluster_(cluster) {
  if (device == Device::Ane) {
    Notes notes;
    const mil::Function function = compilation.legalize(cluster, notes);
    // Some ops have a form for the engine only beside their neighbours.
    on_engine_ = std::ranges::none_of(
        notes, [](const auto& note) { return note.second.verdict == Verdict::Cpu; });
    if (on_engine_) {
      runner_.emplace(function, target_.chip);
      return;
    }
  }
  const Op& op = compilation.units()[cluster.units[0]].op();
  const bool only_narrows = cluster.units.size() == 1 && op.kind == "cast" &&
                            is_float(op.type("x").dtype) && is_float(op.results[0]->type.dtype) &&
                            cluster.inputs.size() == 1;
  if (only_narrows) return;
  runner_.emplace(compilation.cpu_function(cluster, in_own_types(cluster.inputs),
                                           in_own_types(cluster.outputs)));
}

void ClusterRunner::run(Memory& memory) const {
  Constants arguments = memory.read(cluster_.inputs);
  if (!runner_) return memory.write(cluster_.outputs, arguments);
  memory.write(cluster_.outputs,
               on_engine_ ? run_on_engine(*runner_, arguments) : runner_->run(arguments));
  memory.write(cluster_.inputs, arguments);
}

Constants ClusterRunner::run_on_engine(const Runner& runner, const Constants& arguments) const {
  Constants ports;
  for (const mil::ConstantPtr& argument : arguments) {
    const PortForm form = port_form(cluster_.inputs[ports.size()]->type, target_).value();
    ports.push_back(form.last_axis_is_channels
                        ? transposed(reshaped(argument, form.in_tensor_order()), {0, 3, 1, 2})
                        : reshaped(argument, form.shape));
  }
  Constants results = runner.run(ports);
  for (std::size_t i = 0; i < results.size(); ++i) {
    const Shape& shape = shape_of(cluster_.outputs[i]);
    if (port_form(cluster_.outputs[i]->type, target_).value().last_axis_is_channels)
      results[i] = transposed(results[i], {0, 2, 3, 1});
    results[i] = reshaped(results[i], shape);
  }
  return results;
}

Emulation::Emulation(Compilation& compilation)
    : body_(compilation.prepared().body), masks_(find_masks(body_)) {
  for (const Cluster& cluster : compilation.clusters()) {
    runners_.emplace_back(compilation, cluster, cluster.device);
    if (cluster.device != Device::Ane) continue;
    for (const ValuePtr& input : cluster.inputs) at_ports_.insert(input.get());
  }
}

bool Emulation::inputs_fit(const Constants& arguments) const {
  using backends::Overflow;
  try {
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      const mil::Value* param = body_.params[i].get();
      if (at_ports_.contains(param))
        through_port(*arguments[i],
                     masks_.contains(param) ? Overflow::RaiseAbove : Overflow::Raise);
    }
  } catch (const InputError&) {
    return false;
  }
  return true;
}

Constants Emulation::run(Constants arguments) const {
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const mil::Value* param = body_.params[i].get();
    if (at_ports_.contains(param) && masks_.contains(param))
      arguments[i] = through_port(*arguments[i], backends::Overflow::RaiseAbove);
  }
  Memory memory;
  memory.write(body_.params, arguments);
  for (const ClusterRunner& runner : runners_) runner.run(memory);
  return memory.read(body_.results);
}

}  // namespace aneext::compiler
