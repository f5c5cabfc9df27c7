#pragma once

#include <string>
#include <vector>

#include "backends/backend.hpp"

// The list of backends: all that the layers above know of any particular one.
namespace aneext::backends {

/// That of `Device::Cpu` or `Device::Ane`, whether or not it is available.
const Backend& backend_for(Device device);

/// The backend that computes on the CPU what the engine of `chip` would.
const Backend& emulator_for(Chip chip);

/// Whether the CPU can run, and so evaluate, ops of this kind.
bool can_evaluate(const std::string& kind);

/// The results, in their declared dtypes, of an op whose operands are all constants and whose
/// results are tensors of fixed shapes. Throws `CompileError`, for a bad value such as an index
/// too.
std::vector<mil::ConstantPtr> evaluate(const mil::Op& op);

}  // namespace aneext::backends
