#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace aneext {

/// `Auto` is only asked for, never reported: the engine where there is one, otherwise the CPU.
enum class Device : std::uint8_t { Auto, Ane, Cpu };

/// "auto", "ane" or "cpu".
std::string_view device_name(Device device);

struct DeviceInfo {
  Device device = Device::Cpu;
  bool available = false;
  bool simulated = false;   ///< The test double stands in for the engine.
  std::string description;  ///< The chip, or the CPU's instruction set.
  std::string reason;       ///< Why the device is not available.
};

/// The engine and the CPU, in that order, whether available or not.
std::vector<DeviceInfo> devices();

/// Whether there is an engine to run on. Safe on any machine.
bool is_available();

}  // namespace aneext
