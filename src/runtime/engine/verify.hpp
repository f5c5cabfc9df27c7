#pragma once

#include "backends/backend.hpp"
#include "mil/ir.hpp"

namespace aneext::engine {

/// Runs probe inputs through `loaded`, which is `function` on the engine, and through the emulation
/// of this machine's chip. Throws `DeviceError` if they differ grossly.
void verify(backends::Executable& loaded, const mil::Function& function);

}  // namespace aneext::engine
