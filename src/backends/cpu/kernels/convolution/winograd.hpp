#pragma once

#include "backends/cpu/kernels/convolution/spatial.hpp"
#include "backends/cpu/kernels/matmul/weights.hpp"

namespace aneext::backends::cpu {

/// False if a direct one is better.
bool plan_winograd(OpContext& context, const Spatial& shape, const ConvSlots& slots,
                   const Weights& weights);

}  // namespace aneext::backends::cpu
