#pragma once

#include <unordered_map>

#include "compiler/passes.hpp"
#include "compiler/precision/measure.hpp"

namespace aneext::compiler {

/// A value of a rescaled body holds the model's value times 2^exponent.
struct PlannedRange {
  mil::Magnitudes magnitudes;  ///< Of what it holds.
  int exponent = 0;
  bool only_rescales = false;  ///< Its op is one that `rescale` added.
};
using PlannedRanges = std::unordered_map<ValuePtr, PlannedRange>;

/// Gives a power-of-two scale to each value that `ranges` put too near an end of fp16, or too near
/// the grid of products (R28, R29, R64). Parameters and results keep true values, and ops whose
/// values are all well placed stay as they are.
PlannedRanges rescale(mil::Block& body, const ValueMagnitudes& ranges, PassContext& context);

}  // namespace aneext::compiler
