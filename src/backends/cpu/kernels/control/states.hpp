#pragma once

#include "mil/ir.hpp"

namespace aneext::backends::cpu {

/// Gives the argument `state` to each `slice_update` or scatter whose result is the next content of
/// a state, so that it can write there at once.
void mark_state_updates(mil::Block& block);

}  // namespace aneext::backends::cpu
