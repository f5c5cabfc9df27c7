#pragma once

#include <cstddef>
#include <vector>

#include "compiler/rewrite/code.hpp"
#include "compiler/rules/target.hpp"

// The passes that look at several ops at once. They keep the model's types and its meaning, so what
// they make can still run on the CPU.
namespace aneext::compiler {

/// A function made ready to be lowered op by op.
struct Prepared {
  /// Its results are the function's, then the next value of each of `states`. Each is defined by an
  /// `identity` op of its own.
  Code code;
  /// The parameters that were states, and are now tensors that hold the value before a run.
  std::vector<std::size_t> states = {};
};

Prepared prepare(const mil::Function& function, const Target& target);

/// Turns the states that no nested block touches into a parameter and a result each.
std::vector<std::size_t> unfold_states(Code& code);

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
