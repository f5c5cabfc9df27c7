#pragma once

#include <functional>

#include "mil/ir.hpp"

// The CPU holds every float as fp32, so a value that was folded into fp16 keeps its fp32 form too.
namespace aneext::mil {

/// Replaces each argument of `op` that has an unrounded form by what `replace` gives for it. One
/// that decides a shape, or that is a part of a compressed weight, stays as it is.
void replace_rounded(Op& op, const std::function<ValuePtr(const ValuePtr&)>& replace);

/// Makes each such argument a `cast` of its unrounded form, which is how MIL can say it.
void spell_out_rounding(Block& block);

/// Whether `op` is such a cast, by its result's or its operand's name. A model's own cast of a
/// float constant does round.
bool spells_out_rounding(const Op& op);

/// As `spell_out_rounding`, only for the scalars of elementwise ops that fp16 is far from holding,
/// such as 1e-8.
void spell_out_severe_rounding(Block& block);

}  // namespace aneext::mil
