#pragma once

#include "mil/emitter.hpp"

// Composite ops keep a meaning whole that MIL can only spell out. `ops/composite.cpp` defines them.
namespace aneext::mil {

bool is_composite(const Op& op);

/// Emits a composite op as MIL's ops, and gives its result.
ValuePtr expand(Emitter& emitter, const Op& op);

/// Expands every composite op, in nested blocks too.
void expand_composites(Block& block);

/// `select(mask, scores, -inf)` for a bool mask, and `scores + mask` for a float one.
ValuePtr apply_mask(Emitter& emitter, const ValuePtr& scores, const ValuePtr& mask);

/// The `scale` of an `attention`, or else 1 / sqrt(depth).
double attention_scale(const Op& op);

}  // namespace aneext::mil
