#pragma once

#include "mil/ir.hpp"

namespace aneext::mil {

/// Throws `InputError` if strict inputs have two different fixed sizes under one name.
void check_named_dims(const Function& function);

}  // namespace aneext::mil
