#pragma once

#include "mil/ir.hpp"

namespace aneext::backends::cpu {

/// Rewrites a normalised block into fewer, larger ops, some of which only the CPU knows
/// (fused_ops.hpp). Float values may change type, since a run computes them all in fp32.
/// With `may_round`, a `linear` with quantised weights may round its input to 8 bits.
void fuse(mil::Block& block, bool may_round);

}  // namespace aneext::backends::cpu
