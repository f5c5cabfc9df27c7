#pragma once

#include <string>
#include <utility>
#include <vector>

#include "compiler/plan.hpp"
#include "runtime/culprits/search.hpp"

// From a function of fixed shapes to a plan whose segments are loaded where the options allow.
namespace aneext::runtime {

/// A stage's number, after those of the stages that it lies in. Empty for a whole program.
using StagePath = std::vector<std::size_t>;

/// The checked options of `compile`, and the caches that a program's specialisations share.
struct ProgramOptions {
  bool uses_engine() const { return engine != nullptr && engine->device() != Device::Cpu; }
  /// The same options, but with the whole model on the CPU.
  ProgramOptions on_cpu(std::string reason) const {
    return {.plan = {.cpu_reason = std::move(reason)}, .load = load, .stage = stage};
  }

  bool background = false;    ///< The CPU stands in while the engine's plan is loaded.
  bool may_fall_back = true;  ///< The CPU takes what fails with no op to blame.
  bool allow_cpu = true;      ///< The plan may have CPU segments.
  const backends::Backend* engine = nullptr;  ///< Real or emulated. Set if `plan.chip` is.
  compiler::PlanOptions plan = {};
  backends::LoadOptions load = {};
  StagePath stage = {};  ///< What is being loaded.
};

struct LoadReport {
  std::vector<std::string> warnings = {};  ///< One for each fallback to the CPU.
  int compiled_segments = 0;               ///< Those that Apple's compiler had to compile.
  double compile_seconds = 0;
  double load_seconds = 0;
};

/// Adds to `suspects` and `report`. Throws `CompileError` or `DeviceError` where `options` admit no
/// way round.
compiler::Plan load_plan(mil::Function function, const ProgramOptions& options, Suspects& suspects,
                         LoadReport& report);

}  // namespace aneext::runtime
