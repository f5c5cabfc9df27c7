#pragma once

#include "compiler/rewrite/code.hpp"
#include "compiler/rules/target.hpp"

// The passes over the lowered ops of one engine segment, in their order.
namespace aneext::compiler {

/// Puts every tensor at rank 4, or 5, with its axes in the order that needs the fewest transposes:
/// ops that work in any order take that of their operands (R54). Ports keep their shapes.
void choose_layouts(Code& code, const Target& target);

/// Rewrites the combinations of legal ops that fail or give wrong values (R9, R19, R32, R39, R41,
/// R42).
void cure_combinations(Code& code, const Target& target);

/// Notes, with the verdict `Cpu`, every op that is still past a limit (R23 to R25).
void check_limits(Code& code, const Target& target);

}  // namespace aneext::compiler
