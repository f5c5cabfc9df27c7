#pragma once

#include "mil/emitter.hpp"

namespace aneext::compiler {

/// (x - mean) / sqrt(variance + epsilon) over `axes`, in ops that keep within fp16 for any count.
mil::ValuePtr spell_out_standardize(mil::Emitter& emitter, const mil::ValuePtr& x, const Axes& axes,
                                    const mil::ValuePtr& epsilon);

}  // namespace aneext::compiler
