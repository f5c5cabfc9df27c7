#pragma once

#include <string_view>

#include "backends/cpu/kernel.hpp"

namespace aneext::backends::cpu {

/// Null if the CPU has none for this op kind.
Kernel find_kernel(std::string_view kind);

/// The kernel that takes the place of `find_kernel`'s when a chip is emulated, or null.
Kernel find_emulation_kernel(std::string_view kind);

}  // namespace aneext::backends::cpu
