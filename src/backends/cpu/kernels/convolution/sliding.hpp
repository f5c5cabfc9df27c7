#pragma once

#include "backends/cpu/kernels/convolution/spatial.hpp"

namespace aneext::backends::cpu {

/// False if there is no sliding kernel for the convolution.
bool plan_sliding(OpContext& context, const Spatial& shape);

/// Whether this conv should compute its own input, a band of rows at a time.
bool suits_expansion(const mil::Op& conv);

}  // namespace aneext::backends::cpu
