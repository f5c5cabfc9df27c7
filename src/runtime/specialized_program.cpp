#include "runtime/specialized_program.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include "runtime/stages/staged_step.hpp"

namespace aneext::runtime {
namespace {

std::shared_ptr<const compiler::Plan> ports_of(const compiler::Plan& plan) {
  return std::make_shared<const compiler::Plan>(
      compiler::Plan{plan.tensors, plan.inputs, plan.outputs, plan.states});
}

bool is_for_engine(const compiler::Step& step) {
  const auto* segment = std::get_if<compiler::Segment>(&step);
  return segment != nullptr && segment->device != Device::Cpu;
}

// The pool's requests would keep the old plan loaded.
void take_up(SpecializedProgram& specialized, const LoadedPlan& loaded) {
  std::shared_ptr<const compiler::Plan> ports = ports_of(loaded.plan);
  std::vector<std::shared_ptr<RequestState>> dropped;
  const BriefLock lock;
  std::ranges::move(specialized.idle_requests, std::back_inserter(dropped));
  specialized.idle_requests.clear();
  if (specialized.ports_follow_plan) specialized.ports.swap(ports);
}

}  // namespace

void take_idle_requests(SpecializedProgram& specialized,
                        std::vector<std::shared_ptr<RequestState>>& taken) {
  if (specialized.whole) take_idle_requests(*specialized.whole->first, taken);
  if (specialized.stages) {
    for (const std::shared_ptr<SpecializedProgram>& stage : specialized.stages->loaded) {
      if (stage) take_idle_requests(*stage, taken);
    }
  }
  if (specialized.idle_requests.empty() || specialized.guard ||
      (specialized.plan && std::ranges::any_of(specialized.plan->plan.steps, is_for_engine))) {
    return;
  }
  std::ranges::move(specialized.idle_requests, std::back_inserter(taken));
  specialized.idle_requests.clear();
}

std::shared_ptr<SpecializedProgram> load_specialized(mil::Function function,
                                                     const ProgramParts& parts, Suspects& suspects,
                                                     LoadReport& report) {
  const ProgramOptions& options = parts.options;
  const bool defers = options.background && options.engine != nullptr;
  ProgramOptions first = options;
  if (defers) first = options.on_cpu("the Neural Engine's program is being compiled");
  const auto for_guard =
      options.engine != nullptr ? std::make_shared<const mil::Function>(function) : nullptr;
  compiler::Plan plan = load_plan(std::move(function), first, suspects, report);
  const std::shared_ptr<LoadedPlan> loaded =
      parts.store->add(std::move(plan), options.stage, report);

  auto specialized = std::make_shared<SpecializedProgram>(SpecializedProgram{
      .core = parts.core, .ports_follow_plan = defers, .ports = ports_of(loaded->plan)});
  const auto spec_of = [&](const compiler::PlanPort& port) {
    const TensorSpec spec = loaded->spec(port);
    return defers ? TensorSpec{spec.name, spec.shape, spec.dtype} : spec;
  };
  std::ranges::transform(loaded->plan.inputs, std::back_inserter(specialized->inputs), spec_of);
  std::ranges::transform(loaded->plan.outputs, std::back_inserter(specialized->outputs), spec_of);
  if (!defers && !loaded->plan.guard) {
    specialized->plan = loaded;
    return specialized;
  }
  specialized->guard =
      std::make_shared<Guard>(Planned{for_guard, loaded}, options, parts.store, parts.core,
                              [weak = std::weak_ptr(specialized)](const LoadedPlan& next) {
                                if (const auto owner = weak.lock()) take_up(*owner, next);
                              });
  if (defers) specialized->guard->load_in_background();
  return specialized;
}

}  // namespace aneext::runtime
