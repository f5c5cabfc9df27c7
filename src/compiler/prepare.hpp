#pragma once

#include <cstddef>
#include <map>
#include <vector>

#include "compiler/passes.hpp"
#include "compiler/plan.hpp"
#include "compiler/precision/rescale.hpp"

namespace aneext::compiler {

/// A function made ready to be lowered op by op. Each op's `origin.source` indexes the function's.
struct Prepared {
  /// Its results are the function's, then those from which states get their next values. Each is
  /// defined by an `identity` op of its own. An output that is patched has its last update here.
  mil::Block body;
  Notes notes = {};
  Folds folded_into = {};
  /// For each of the latter, the parameter that it changes. A state now holds its value before a
  /// run.
  std::vector<std::size_t> states = {};
  /// How states get them. Here a state is the index of a parameter, and all else that of a result.
  std::vector<Copy> replacements = {};
  std::vector<Patch> patches = {};
  /// By output, how it is made of an input. Their `to` means nothing.
  std::map<std::size_t, Patches> output_patches = {};
  /// The range and scale of each value that has been measured.
  PlannedRanges planned = {};
  Values fitted = {};        ///< As in `PassContext`.
  bool is_measured = false;  ///< There were ranges, and each was of a value of this body.
};

/// With `ranges`, values get constant scales in place of those that each run would work out.
Prepared prepare(const mil::Function& function, const Target& target,
                 const mil::MeasuredRanges& ranges);

/// The first steps of that, up to the values that have ranges. Its results have no ops yet.
Prepared prepare_to_measure(const mil::Function& function, const Target& target);

/// Turns the states that no nested block touches into parameters and results. Of those, and of
/// outputs that are inputs updated at a run-time position, the results are only what changes.
void unfold_states(Prepared& prepared);

}  // namespace aneext::compiler
