#pragma once

#include "mil/emitter.hpp"

namespace aneext::compiler {

/// The largest magnitude along `axes`, found without writing a tensor of the size of `x`.
mil::ValuePtr largest_magnitude(mil::Emitter& emitter, const mil::ValuePtr& x, const Axes& axes);

/// (x - mean) / sqrt(variance + epsilon) over `axes`, in ops that keep within fp16 for any count.
mil::ValuePtr spell_out_standardize(mil::Emitter& emitter, const mil::ValuePtr& x, const Axes& axes,
                                    const mil::ValuePtr& epsilon);

}  // namespace aneext::compiler
