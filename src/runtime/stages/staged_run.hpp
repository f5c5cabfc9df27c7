#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "backends/loop_budget.hpp"
#include "runtime/lease.hpp"
#include "runtime/stages/staged_program.hpp"

namespace aneext::runtime {

using Views = std::vector<const backends::View*>;
using StepRunner = std::function<backends::RunReport(const BoundStep&)>;

/// One run of a program's stages, each on a request of its own pool. What it gives lives as long as
/// it does. The caller holds the slot.
class StagedRun {
 public:
  /// Warnings about this run go to `address`.
  StagedRun(StageLoader& loader, const StepRunner& run_step, const void* address)
      : loader_(loader), run_step_(run_step), address_(address) {}

  /// Gives the results of `program`, which is `function` loaded. `arguments` has a view for each of
  /// its parameters, but null for a weight. None is written: those of states are replaced.
  Views run(const std::shared_ptr<SpecializedProgram>& program, const mil::Function& function,
            Views& arguments);

  /// The requests that ran, in order.
  const std::vector<Lease>& leases() const { return leases_; }

  backends::RunReport report;
  std::string branches;  ///< Tells apart the ways that it can go where a bool decides.
  bool by_cpu = false;   ///< The CPU answered for some stage in the engine's place.

 private:
  Views run_stages(const std::shared_ptr<const StagedProgram>& program, Views& arguments);
  Views run_request(const std::shared_ptr<SpecializedProgram>& program,
                    const mil::Function& function, Views& arguments);

  StageLoader& loader_;
  const StepRunner& run_step_;
  const void* const address_;
  std::vector<Lease> leases_;
  backends::LoopBudget loops_;
};

/// Throws `InputError` unless a value that was declared to have `shape` has it.
void require_declared_shape(const backends::View& view, const Shape& shape,
                            const std::string& name);

}  // namespace aneext::runtime
