#pragma once

#include "compiler/precision/windows.hpp"

namespace aneext::compiler {

/// Gives one window to the values that sums and views join, as along a residual stream, where the
/// products that feed them must be scaled up (R64) and would each need a factor to scale them back.
void share_scales_along_sums(const mil::Block& body, WindowMap& windows);

}  // namespace aneext::compiler
