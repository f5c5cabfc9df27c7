#include "runtime/specialized_program.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

namespace aneext::runtime {
namespace {

std::shared_ptr<const compiler::Plan> ports_of(const compiler::Plan& plan) {
  return std::make_shared<const compiler::Plan>(
      compiler::Plan{plan.tensors, plan.inputs, plan.outputs, plan.states});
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

std::shared_ptr<SpecializedProgram> load_specialized(const mil::Function& function,
                                                     const ProgramParts& parts, Suspects& suspects,
                                                     LoadReport& report) {
  const ProgramOptions& options = parts.options;
  const bool defers = options.background && options.engine != nullptr;
  ProgramOptions first = options;
  if (defers) first = options.on_cpu("the Neural Engine's program is being compiled");
  compiler::Plan plan = load_plan(function, first, suspects, report);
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
  specialized->guard = std::make_shared<Guard>(
      Planned{std::make_shared<const mil::Function>(function), loaded}, options, parts.store,
      parts.core, [weak = std::weak_ptr(specialized)](const LoadedPlan& next) {
        if (const auto owner = weak.lock()) take_up(*owner, next);
      });
  if (defers) specialized->guard->load_in_background();
  return specialized;
}

}  // namespace aneext::runtime
