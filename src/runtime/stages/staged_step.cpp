#include "runtime/stages/staged_step.hpp"

#include <algorithm>

#include "backends/convert.hpp"

namespace aneext::runtime {
namespace {

void convert(const backends::View& from, const backends::View& to) {
  backends::Conversion(from.layout, to.layout).run(from.buffer->data(), to.buffer->data());
}

// Its ports are ordinary memory, since no one plan reads them.
void describe_ports(SpecializedProgram& specialized, const mil::Function& function) {
  compiler::Plan plan;
  const auto add = [&](std::vector<compiler::PlanPort>& ports, const std::string& name,
                       const mil::Type& type) {
    Shape shape = type.shape;
    std::ranges::replace(shape, kFreeDim, 0);
    ports.push_back({name, plan.tensors.size()});
    plan.tensors.push_back({backends::Layout::dense(type.dtype, shape)});
    return TensorSpec{name, type.shape, type.dtype};
  };
  for (std::size_t i = 0; i < function.inputs.size(); ++i) {
    const mil::Type& type = function.body.params[i]->type;
    if (type.is_state()) {
      add(plan.states, function.inputs[i].name, type);
    } else if (!function.inputs[i].initial) {
      specialized.inputs.push_back(add(plan.inputs, function.inputs[i].name, type));
    }
  }
  for (std::size_t i = 0; i < function.outputs.size(); ++i) {
    specialized.outputs.push_back(
        add(plan.outputs, function.outputs[i], function.body.results[i]->type));
  }
  specialized.ports = std::make_shared<const compiler::Plan>(std::move(plan));
}

}  // namespace

std::shared_ptr<SpecializedProgram> take_requests(std::shared_ptr<SpecializedProgram> staged,
                                                  mil::Function function,
                                                  std::shared_ptr<StageLoader> loader) {
  auto specialized = std::make_shared<SpecializedProgram>(SpecializedProgram{staged->core});
  describe_ports(*specialized, function);
  specialized->whole = std::make_shared<StagedWhole>();
  specialized->whole->function = std::move(function);
  specialized->whole->loader = std::move(loader);
  specialized->whole->first = std::move(staged);
  return specialized;
}

StagedStep::StagedStep(std::shared_ptr<StagedWhole> whole, RequestState& request,
                       std::vector<backends::View> inputs, std::vector<backends::View> states,
                       std::vector<backends::View> outputs)
    : whole_(std::move(whole)),
      request_(request),
      inputs_(std::move(inputs)),
      states_(std::move(states)),
      outputs_(std::move(outputs)) {
  const mil::Function& function = whole_->function;
  auto input = inputs_.begin();
  auto state = states_.begin();
  for (std::size_t i = 0; i < function.inputs.size(); ++i) {
    const bool is_state = function.body.params[i]->type.is_state();
    arguments_.push_back(function.inputs[i].initial ? nullptr : &*(is_state ? state : input)++);
  }
}

backends::RunReport StagedStep::run() {
  return run_with([](const BoundStep& step) { return step.binding->run(); });
}

backends::RunReport StagedStep::run_with(const StepRunner& run_step) {
  bool& by_cpu = request_.guarded.by_cpu;
  for (;;) {
    const std::shared_ptr<SpecializedProgram> replacement = whole_->check.replacement();
    StagedRun staged(*whole_->loader, run_step, &by_cpu);
    Views next = arguments_;
    const Views results =
        staged.run(replacement ? replacement : whole_->first, whole_->function, next);
    if (!replacement && !whole_->check.passes(whole_->function, {arguments_, results, next, staged},
                                              *whole_->loader, &by_cpu))
      continue;
    by_cpu = staged.by_cpu || replacement;
    commit(results, next);
    return staged.report;
  }
}

void StagedStep::commit(const Views& results, const Views& next_arguments) {
  const mil::Function& function = whole_->function;
  for (std::size_t i = 0; i < outputs_.size(); ++i)
    require_declared_shape(*results[i], outputs_[i].layout.shape, function.outputs[i]);
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (outputs_.empty()) {
      request_.outputs[i].tensor = tensor_of(allocate_view(
          backends::Layout::dense(function.body.results[i]->type.dtype, results[i]->layout.shape)));
    }
    convert(*results[i], outputs_.empty() ? request_.outputs[i].tensor.view() : outputs_[i]);
  }
  for (std::size_t i = 0; i < arguments_.size(); ++i) {
    if (next_arguments[i] != arguments_[i]) convert(*next_arguments[i], *arguments_[i]);
  }
}

}  // namespace aneext::runtime
