#pragma once

#include "mil/ir.hpp"

// The families of ops that passes treat alike.
namespace aneext::compiler {

/// Whether `op` can give other results each time that it runs.
inline bool is_random(const mil::Op& op) { return op.kind.starts_with("random_"); }

/// Whether `op` only gives its operand `x` another shape.
bool is_reshape(const mil::Op& op);

/// Whether `op` only rearranges, copies or converts its operands.
bool only_moves(const mil::Op& op);

}  // namespace aneext::compiler
