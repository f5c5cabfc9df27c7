#pragma once

#include "backends/backend.hpp"
#include "mil/ir.hpp"

namespace aneext::backends::ane {

/// Runs probe inputs through `loaded`, which is `function` on the engine, and through the emulation
/// of this machine's chip. Throws `DeviceError` if they differ grossly.
void verify(Executable& loaded, const mil::Function& function);

}  // namespace aneext::backends::ane
