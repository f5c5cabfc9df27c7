#pragma once

#include "backends/backend.hpp"

namespace aneext::backends::emulator {

/// Computes on the CPU what public reports say that the engine of `chip` does, faults included:
/// nothing is fused, and every fp16 result is rounded to fp16. Ports are as the CPU's.
const Backend& backend(Chip chip);

}  // namespace aneext::backends::emulator
