#include "runtime/stages/staged_run.hpp"

#include <algorithm>

#include "core/text.hpp"

namespace aneext::runtime {

void require_declared_shape(const backends::View& view, const Shape& shape,
                            const std::string& name) {
  if (shapes_compatible(shape, view.layout.shape)) return;
  fail<InputError>("the model declares ", quote(name), " to have the shape ", shape,
                   ", but these inputs give it ", view.layout.shape);
}

Views StagedRun::run(const std::shared_ptr<SpecializedProgram>& program,
                     const mil::Function& function, Views& arguments) {
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i] == nullptr) continue;
    require_declared_shape(*arguments[i], function.body.params[i]->type.shape,
                           function.inputs[i].name);
  }
  return program->stages ? run_stages(program->stages, arguments)
                         : run_request(program, function, arguments);
}

Views StagedRun::run_stages(const std::shared_ptr<const StagedProgram>& program, Views& arguments) {
  Views slots = arguments;
  slots.resize(program->cut.slots);
  const auto shape_in = [&](std::size_t slot) { return slots[slot]->layout.shape; };
  const auto content = [&](std::size_t slot) { return copied(*slots[slot]); };
  for (std::size_t index = 0; index < program->loaded.size(); ++index) {
    const transforms::Stage& stage = program->cut.stages[index];
    Views given;
    for (const std::size_t slot : stage.inputs) given.push_back(slots[slot]);
    for (const std::size_t param : stage.deciding) {
      if (given[param]->layout.dtype == DType::Bool)
        branches += content(stage.inputs[param])->data.text();
    }
    const Views results =
        run(stage.is_free() ? loader_.variant(program, index, stage.fixed_by(shape_in, content))
                            : program->loaded[index],
            stage.function, given);
    for (std::size_t i = 0; i < given.size(); ++i) slots[stage.inputs[i]] = given[i];
    for (std::size_t i = 0; i < results.size(); ++i) slots[stage.outputs[i]] = results[i];
  }
  std::copy_n(slots.begin(), arguments.size(), arguments.begin());
  Views results;
  for (const std::size_t slot : program->cut.results) results.push_back(slots[slot]);
  return results;
}

Views StagedRun::run_request(const std::shared_ptr<SpecializedProgram>& program,
                             const mil::Function& function, Views& arguments) {
  RequestState& request = *leases_.emplace_back(Lease::unfilled(program)).request();
  auto input = request.inputs.begin();
  auto state = request.states.begin();
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i] == nullptr) continue;
    const bool is_state = function.body.params[i]->type.is_state();
    const NamedTensor& port = is_state ? *state++ : *input++;
    write_view(array_of(*arguments[i]), port.tensor.view(), is_state ? "state" : "input",
               port.name);
    if (is_state) arguments[i] = &port.tensor.view();
  }
  if (request.is_outdated()) request.follow_guard();
  for (const BoundStep& step : request.steps) {
    const backends::RunReport done = run_step_(step);
    report.engine_nanoseconds += done.engine_nanoseconds;
    loops_.spend(done.loop_iterations);
  }
  by_cpu = by_cpu || request.guarded.by_cpu;
  request.core->mailbox.forward(&request.guarded.by_cpu, address_);
  Views results;
  for (const NamedTensor& output : request.outputs) results.push_back(&output.tensor.view());
  return results;
}

}  // namespace aneext::runtime
