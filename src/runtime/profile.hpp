#pragma once

#include <vector>

#include "aneext/program.hpp"
#include "runtime/lease.hpp"

namespace aneext::runtime {

/// Runs the lease's request, and again on each plan that this makes its guard prepare. No run is
/// counted, and the states are left as zeros.
void warm_up(const Lease& lease);

/// Runs all but the verdict, for inputs that are none of the user's.
void warm_up_unguarded(const Lease& lease);

/// Times a run of the lease's request, after another that warms it up. Neither is counted.
std::vector<ProfileEntry> profile(const Lease& lease);

}  // namespace aneext::runtime
