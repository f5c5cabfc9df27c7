#pragma once

#include "mil/ir.hpp"

// A program can declare a fixed shape where the shape depends on values that only a run knows.
namespace aneext::mil {

/// Throws `CompileError` unless each op's results, which have fixed shapes, follow from its
/// arguments or are checked by its kernel. Defaults must be filled in.
void require_true_shapes(const Block& body);

}  // namespace aneext::mil
