#pragma once

#include <vector>

#include "aneext/program.hpp"
#include "runtime/lease.hpp"

namespace aneext::runtime {

/// Runs the lease's request without counting the run.
void run_uncounted(const Lease& lease);

/// Times a run of the lease's request, after another that warms it up. Neither is counted.
std::vector<ProfileEntry> profile(const Lease& lease);

}  // namespace aneext::runtime
