#pragma once

#include <cstdint>

#include "compiler/ir.hpp"

// How much work an op is.
namespace aneext::compiler {

/// Of products, convolutions and recurrent layers; 0 for other ops. A loop's body counts once.
std::int64_t multiply_adds(const Op& op);

/// The size of a tensor in its own type.
std::int64_t stored_bytes(const ValuePtr& value);

/// The values that depend on a product of values known only at run time or of weights: a model's
/// activations, as opposed to its masks, positions and indices.
ValueSet find_activations(const mil::Block& body);

}  // namespace aneext::compiler
