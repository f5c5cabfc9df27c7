#include "aneext/device.hpp"

#include "backends/registry.hpp"

namespace aneext {

std::string_view device_name(Device device) {
  return device == Device::Auto ? "auto" : device == Device::Ane ? "ane" : "cpu";
}

std::vector<DeviceInfo> devices() {
  return {backends::backend_for(Device::Ane).describe(),
          backends::backend_for(Device::Cpu).describe()};
}

bool is_available() { return backends::backend_for(Device::Ane).describe().available; }

}  // namespace aneext
