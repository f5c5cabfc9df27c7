#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "runtime/guard/guard.hpp"
#include "runtime/loaded_plan.hpp"
#include "runtime/request_state.hpp"
#include "transforms/specialize.hpp"

namespace aneext::runtime {

struct StagedProgram;
struct StagedWhole;

// The whole machine can hold about 126 engine programs. Each has its own weights, emulated or not.
inline constexpr std::size_t kMaxEngineSpecializations = 8;

/// A program for one set of shapes.
struct SpecializedProgram {
  std::shared_ptr<ProgramCore> core;
  transforms::Specialization fixed = {};  ///< What was given to make it.
  /// Its first plan only stands in. So a new request gets the ports of the present one, and copies
  /// a bound tensor that those cannot share.
  bool ports_follow_plan = false;
  std::vector<TensorSpec> inputs = {};
  std::vector<TensorSpec> outputs = {};
  // One of these is set. A guard has the plan, which it may replace.
  std::shared_ptr<LoadedPlan> plan = {};
  std::shared_ptr<Guard> guard = {};
  std::shared_ptr<const StagedProgram> stages = {};
  std::shared_ptr<StagedWhole> whole = {};  ///< In place of `stages`, where it takes requests.

  // Guarded by `BriefLock`.
  /// The tensors and ports, without the steps, of a new request, which keeps them whatever plan it
  /// runs.
  std::shared_ptr<const compiler::Plan> ports = {};
  std::vector<std::shared_ptr<RequestState>> idle_requests = {};
  bool builds_quickly = false;  ///< Whether a new one costs little.
  std::uint64_t last_use = 0;
  std::uint64_t padding_checked_at = 0;  ///< The version of the parameters; 0 for never.
};

/// Moves to `taken` the idle requests of `specialized` and its stages that are for the CPU, where
/// another costs little to build, so that a new shape can have their memory. Hold `BriefLock`, and
/// destroy them after releasing it.
void take_idle_requests(SpecializedProgram& specialized,
                        std::vector<std::shared_ptr<RequestState>>& taken);

/// What the specialisations of one program share.
struct ProgramParts {
  const ProgramOptions& options;
  std::shared_ptr<PlanStore> store;
  std::shared_ptr<ProgramCore> core;
};

/// Of a function of fixed shapes. Throws as `load_plan` does.
std::shared_ptr<SpecializedProgram> load_specialized(mil::Function function,
                                                     const ProgramParts& parts, Suspects& suspects,
                                                     LoadReport& report);

}  // namespace aneext::runtime
