// Whether there is an engine, and what it is.

#include <atomic>
#include <cstdlib>

#include "backends/ane/driver/driver.hpp"
#include "backends/ane/driver/framework.hpp"
#include "backends/ane/driver/shared_event.hpp"
#include "backends/ane/driver/surface.hpp"
#include "backends/ane/driver/system.hpp"
#include "core/text.hpp"

namespace aneext::backends::ane {
namespace {

constexpr long kOldestMacOs = 15;

std::atomic<bool> framework_loaded{false};

// M1 is "h13", and each generation since has added one.
Chip identify_chip(const std::string& brand, const std::string& architecture) {
  constexpr std::string_view kBrand = "Apple M";
  long generation = 0;
  if (brand.starts_with(kBrand)) {
    generation = std::strtol(brand.c_str() + kBrand.size(), nullptr, 10);
  } else if (!architecture.empty()) {
    generation = std::strtol(architecture.c_str() + 1, nullptr, 10) - 12;
  }
  return chip_of_generation(generation);
}

void require_selectors() {
  const SelectorCheck* problem = first_problem(feature::kRequests);
  if (problem == nullptr && !has_feature(feature::kMemoryRoute)) {
    problem = first_problem(feature::kFolderRoute);
  }
  if (problem == nullptr) return;
  fail<DeviceError>("Apple's private interface has changed: ", problem->method,
                    problem->found.empty()
                        ? " is missing"
                        : cat(" is encoded ", problem->found, ", not ", problem->expected));
}

void examine_engine(EngineStatus& engine) {
  engine.name = system_string("machdep.cpu.brand_string");
  engine.os_build = system_string("kern.osversion");
  open_library(Library::NeuralEngine);
  framework_loaded = true;
  engine.simulated = is_simulated();

  const MachineInfo machine = read_machine_info();
  engine.chip = identify_chip(engine.name, machine.architecture);
  engine.cores = machine.cores;
  engine.virtual_machine = machine.is_virtual;
  if (engine.name.empty()) engine.name = cat("Apple ", chip_name(engine.chip));
  engine.name += chip_caveat(engine.chip);
  if (engine.os_build.empty()) engine.os_build = machine.os_build;

  const std::string version = system_string("kern.osproductversion");
  if (!version.empty() && std::strtol(version.c_str(), nullptr, 10) < kOldestMacOs) {
    fail<DeviceError>("it needs macOS ", kOldestMacOs, " or later, and this is ", version);
  }
  if (!machine.has_virtual_engine) {
    if (machine.is_virtual) fail<DeviceError>("this is a virtual machine, and it is offered none");
    if (!machine.has_engine) fail<DeviceError>("the system reports that this machine has none");
  }
  require_selectors();
  open_surfaces();
  engine.events = has_feature(feature::kEvents);
  engine.available = true;
}

EngineStatus find_engine() {
  EngineStatus engine;
  try {
    examine_engine(engine);
  } catch (const DeviceError& error) {
    engine.reason = error.what();
  }
  return engine;
}

}  // namespace

const EngineStatus& status() {
  if (is_forked_child()) {
    static const auto* lost = new EngineStatus{
        .reason = "this process was forked from one that used it; start workers with \"spawn\"",
        .simulated = is_simulated()};
    return *lost;
  }
  static const auto* found = new EngineStatus(find_engine());
  return *found;
}

void require_engine() {
  const EngineStatus& engine = status();
  if (!engine.available) fail<DeviceError>("the Neural Engine is not available: ", engine.reason);
}

std::shared_ptr<Fence> make_shared_event() {
  if (!status().events) return nullptr;
  try {
    return new_metal_event();
  } catch (const DeviceError&) {
    return nullptr;
  }
}

std::vector<SelectorCheck> selector_checks() {
  status();
  return framework_loaded ? check_selectors() : std::vector<SelectorCheck>();
}

std::vector<ClassListing> framework_classes() {
  status();
  return framework_loaded ? list_private_classes() : std::vector<ClassListing>();
}

}  // namespace aneext::backends::ane
