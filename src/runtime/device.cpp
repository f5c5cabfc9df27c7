#include "aneext/device.hpp"

#include "backends/ane/driver/driver.hpp"
#include "backends/cpu/isa.hpp"
#include "backends/cpu/thread_pool.hpp"
#include "core/text.hpp"

namespace aneext {

std::string_view device_name(Device device) {
  return device == Device::Auto ? "auto" : device == Device::Ane ? "ane" : "cpu";
}

std::vector<DeviceInfo> devices() {
  namespace cpu = backends::cpu;
  const backends::ane::EngineStatus& engine = backends::ane::status();
  const int threads = cpu::default_thread_count();
  return {
      {Device::Ane, engine.available, engine.simulated, engine.name, engine.reason},
      {Device::Cpu, true, false,
       cat(cpu::isa_name(cpu::active_isa()), ", ", threads, threads == 1 ? " thread" : " threads"),
       ""}};
}

bool is_available() { return backends::ane::status().available; }

}  // namespace aneext
