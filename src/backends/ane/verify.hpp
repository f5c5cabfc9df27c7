#pragma once

#include <optional>

#include "backends/backend.hpp"
#include "mil/ir.hpp"

namespace aneext::backends::ane {

class Mismatch : public DeviceError {
 public:
  using DeviceError::DeviceError;
};

/// Runs probe inputs through `loaded`, which is `function` on the engine, and through the emulation
/// of this machine's chip. Throws `Mismatch` if they differ grossly. With a `feeder`, the probes go
/// to its emulation, whose outputs are then the inputs.
void verify(Executable& loaded, const mil::Function& function,
            const std::optional<mil::Function>& feeder);

}  // namespace aneext::backends::ane
