#pragma once

#include "compiler/ir.hpp"
#include "mil/emitter.hpp"

namespace aneext::compiler {

/// The logarithm to base 2.
ValuePtr octaves_of(mil::Emitter& emitter, const ValuePtr& x);

/// Whether `lift_softmax_weights` takes this op.
bool weighs_by_long_softmax(const transforms::UseDef& ir, const Op& product);

}  // namespace aneext::compiler
