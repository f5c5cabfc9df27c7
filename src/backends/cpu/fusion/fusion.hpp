#pragma once

#include "mil/ir.hpp"

namespace aneext::backends::cpu {

/// Rewrites a normalised block into fewer, larger ops, some of which only the CPU knows
/// (fused_ops.hpp). Float values may change type, since a run computes them all in fp32.
void fuse(mil::Block& block);

}  // namespace aneext::backends::cpu
