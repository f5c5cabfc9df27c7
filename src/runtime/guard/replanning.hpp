#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compiler/precision/repair.hpp"
#include "runtime/plan_store.hpp"

namespace aneext::runtime {

/// A function, with the calibration that its plan was made with.
struct Planned {
  std::shared_ptr<const mil::Function> function;
  std::shared_ptr<LoadedPlan> loaded;
};

/// All that making another plan needs, so that it can go on whatever becomes of the program.
struct Replanning {
  mil::Function function;                     ///< With the present values of its parameters.
  std::vector<compiler::NamedInputs> inputs;  ///< The new plan must get each of these right.
  ProgramOptions options;
  std::shared_ptr<PlanStore> store;

  /// With the ranges widened over `inputs`. None if that needs the CPU, and the options forbid it.
  /// Throws as `load_plan` does.
  std::optional<Planned> widen(std::vector<std::string>& warnings) const;

  /// As the function stands. Throws as `load_plan` does.
  Planned load(std::vector<std::string>& warnings) const;

  Planned leave_to_cpu(const std::string& reason) const;
};

}  // namespace aneext::runtime
