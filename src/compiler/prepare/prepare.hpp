#pragma once

#include <cstddef>
#include <vector>

#include "compiler/plan.hpp"
#include "compiler/rewrite/code.hpp"
#include "compiler/rules/target.hpp"

// The passes that look at several ops at once. They keep the model's types and its meaning, so what
// they make can still run on the CPU.
namespace aneext::compiler {

/// A function made ready to be lowered op by op.
struct Prepared {
  /// Its results are the function's, then those from which states get their next values. Each is
  /// defined by an `identity` op of its own.
  Code code;
  /// For each of the latter, the parameter that was the state. It now holds the value before a run.
  std::vector<std::size_t> states = {};
  /// How states get them. Here a state is the index of a parameter, and all else that of a result.
  std::vector<Copy> replacements = {};
  std::vector<Patch> patches = {};
};

Prepared prepare(const mil::Function& function, const Target& target);

/// Turns the states that no nested block touches into parameters and results.
void unfold_states(Prepared& prepared);

/// Replaces idioms by simpler or safer ops: hand-built softmax, NaN guards, empty operands.
void simplify(Code& code);

/// Turns an update at a position known only at run time into a `select` under a small mask.
void mask_updates(Code& code);

/// Bounds what is added to the operand of a softmax (R35).
void bound_masks(Code& code);

/// The values that nothing reads before they have been bounded as a mask.
ValueSet find_masks(const Code& code);

/// Divides by the largest magnitude before squares are summed (R44).
void rescale_norms(Code& code);

/// Moves a factor below 1 from after a product to before it (R29).
void hoist_scales(Code& code);

/// Splits products and convolutions whose axes are too long (R24).
void tile_long_axes(Code& code, const Target& target);

}  // namespace aneext::compiler
