#pragma once

#include "backends/cpu/kernel.hpp"

namespace aneext::backends::cpu {

/// The kernel of each kind of op that the CPU can run.
const KernelTable& kernel_table();

}  // namespace aneext::backends::cpu
