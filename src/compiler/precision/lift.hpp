#pragma once

#include "compiler/ir.hpp"
#include "mil/emitter.hpp"

namespace aneext::compiler {

/// Powers of two, one the inverse of the other, for an operand of a product and for its result.
struct Lift {
  ValuePtr up;
  ValuePtr down;
};

/// The logarithm to base 2.
ValuePtr octaves_of(mil::Emitter& emitter, const ValuePtr& x);

/// Whether `lift_softmax_weights` takes this op.
bool weighs_by_long_softmax(const transforms::UseDef& ir, const Op& product);

/// For a product that we make, or whose results we can bound: each is at most `reach` times the
/// largest magnitude of `x` along `axes`. The lift is worked out in each run, from 1/2 to 1,024, to
/// keep small terms (R64) and yet stay finite (R29). It has the shape of `x`, with `axes` of
/// size 1.
Lift lift_for(mil::Emitter& emitter, const ValuePtr& x, const Axes& axes, double reach);

}  // namespace aneext::compiler
