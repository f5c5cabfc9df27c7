#include "backends/registry.hpp"

#include <algorithm>

#include "backends/ane/backend.hpp"
#include "backends/cpu/backend.hpp"
#include "backends/emulator/backend.hpp"

namespace aneext::backends {

const Backend& backend_for(Device device) {
  return device == Device::Ane ? ane::backend() : cpu::backend();
}

const Backend& emulator_for(Chip chip) { return emulator::backend(std::min(chip, kNewestChip)); }
bool can_evaluate(const std::string& kind) { return cpu::has_kernel(kind); }
std::vector<mil::ConstantPtr> evaluate(const mil::Op& op) { return cpu::evaluate(op); }

}  // namespace aneext::backends
