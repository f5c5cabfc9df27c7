#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "runtime/guard/guard.hpp"
#include "runtime/loaded_plan.hpp"
#include "runtime/request_state.hpp"
#include "transforms/specialize.hpp"

namespace aneext::runtime {

/// A program for one set of shapes.
struct SpecializedProgram {
  std::shared_ptr<ProgramCore> core;
  transforms::Specialization fixed = {};  ///< What was given to make it.
  /// The tensors and ports of its first plan, which every request has whatever plan it runs.
  compiler::Plan ports = {};
  std::vector<TensorSpec> inputs = {};
  std::vector<TensorSpec> outputs = {};
  // One of these is set. A guard has the plan, which it may replace.
  std::shared_ptr<LoadedPlan> plan = {};
  std::shared_ptr<Guard> guard = {};

  // Guarded by `BriefLock`.
  std::vector<std::shared_ptr<RequestState>> idle_requests = {};
  bool builds_quickly = false;  ///< Whether a new one costs little.
  std::uint64_t last_use = 0;
};

}  // namespace aneext::runtime
