#pragma once

#include "mil/ir.hpp"

namespace aneext::transforms {

/// coremltools casts indices to 16 bits where the table is short enough, which would wrap a token
/// id that is far out of range into it. Bypasses those casts, so that the lookup raises.
void keep_indices_wide(mil::Block& block);

}  // namespace aneext::transforms
