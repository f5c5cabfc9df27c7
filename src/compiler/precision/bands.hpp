#pragma once

#include <functional>

#include "mil/emitter.hpp"

namespace aneext::compiler {

/// `product(x)`, for a product of our own that only copies, averages or adds values: its weights
/// are not negative, and those of one result sum to at most `reach`.
///
/// No one scale fits all of fp16 between a product's grid (R64) and its ceiling (R29), so small and
/// large values go through it apart. A copy is then exact. An infinity spoils no other result, and
/// stays infinite in a copy, in a sum, and at a weight of 1/480 or more in an average.
mil::ValuePtr multiply_in_bands(mil::Emitter& emitter, const mil::ValuePtr& x, double reach,
                                const std::function<mil::ValuePtr(const mil::ValuePtr&)>& product);

}  // namespace aneext::compiler
