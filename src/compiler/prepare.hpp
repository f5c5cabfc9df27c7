#pragma once

#include <cstddef>
#include <vector>

#include "compiler/passes.hpp"
#include "compiler/plan.hpp"

namespace aneext::compiler {

/// A function made ready to be lowered op by op. Each op's `origin.source` indexes the function's.
struct Prepared {
  /// Its results are the function's, then those from which states get their next values. Each is
  /// defined by an `identity` op of its own.
  mil::Block body;
  Notes notes = {};
  /// For each of the latter, the parameter that was the state. It now holds the value before a run.
  std::vector<std::size_t> states = {};
  /// How states get them. Here a state is the index of a parameter, and all else that of a result.
  std::vector<Copy> replacements = {};
  std::vector<Patch> patches = {};
};

Prepared prepare(const mil::Function& function, const Target& target);

/// Turns the states that no nested block touches into parameters and results.
void unfold_states(Prepared& prepared);

}  // namespace aneext::compiler
