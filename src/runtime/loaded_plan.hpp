#pragma once

#include <memory>
#include <string>
#include <vector>

#include "aneext/program.hpp"
#include "backends/ane/engine.hpp"
#include "backends/cpu/backend.hpp"
#include "compiler/plan.hpp"
#include "compiler/specialize.hpp"

// From a function of fixed shapes to loaded segments, each on the device that the options allow.
namespace aneext::runtime {

/// The checked options of `compile`, and the caches that a program's specialisations share.
struct Target {
  bool uses_engine() const { return plan.chip && !emulated; }

  Device device = Device::Auto;
  bool allow_cpu = false;
  bool verbatim = false;
  int threads = 0;
  backends::ane::Options engine = {};
  std::shared_ptr<backends::cpu::WeightCache> weights = {};
  std::shared_ptr<compiler::FoldCache> folds = {};
  compiler::PlanOptions plan = {};
  bool emulated = false;                 ///< The CPU stands in for `plan.chip`.
  backends::ane::Verbatim written = {};  ///< Set if `verbatim` and `uses_engine()`.
};

struct LoadedSegment {
  std::shared_ptr<backends::Executable> executable;
  /// Whether its ports are the engine's, real or emulated: they take only their own layouts.
  bool engine_ports = false;
  Segment placement = {};
};

struct LoadedPlan {
  compiler::Plan plan;
  std::vector<LoadedSegment> segments = {};  ///< One for each of the plan's.
  std::vector<std::string> warnings = {};    ///< One for each fallback to the CPU.
  int compiled_segments = 0;                 ///< Those that Apple's compiler had to compile.
  double compile_seconds = 0;
  double load_seconds = 0;
};

/// Throws `CompileError` or `DeviceError` where `target` admits no way round.
LoadedPlan load_plan(const mil::Function& function, const Target& target);

}  // namespace aneext::runtime
