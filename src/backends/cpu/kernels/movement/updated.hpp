#pragma once

#include "backends/cpu/kernel.hpp"

namespace aneext::backends::cpu {

/// The memory of the result of a `slice_update` or a scatter, holding the old elements. They are
/// not copied if they lie in the state that the result is bound for, in memory that nothing else
/// needs, or in an input that a request gives as the output too.
Strided updated_tensor(OpContext& context);

}  // namespace aneext::backends::cpu
