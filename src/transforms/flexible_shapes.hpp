#pragma once

#include "mil/ir.hpp"

namespace aneext::transforms {

/// Throws `InputError` if the `FlexibleShapeInformation` of `function` rules out the dimensions
/// that its inputs fix.
void check_flexible_shapes(const mil::Function& function);

}  // namespace aneext::transforms
