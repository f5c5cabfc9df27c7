#include "core/fault_regions.hpp"

#include <sys/mman.h>

#include <cerrno>
#include <csignal>
#include <cstdint>

namespace aneext {
namespace {

// The handler can take no lock, so regions are reused and never freed.
std::atomic<FaultRegion*> fault_regions = nullptr;
struct sigaction earlier_bus_action;

bool replace_by_zeros(const void* address) {
  for (FaultRegion* region = fault_regions.load(); region != nullptr; region = region->next) {
    std::byte* const begin = region->begin.load();
    const std::size_t size = region->size.load();
    const auto offset =
        reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(begin);
    if (begin == nullptr || offset >= size) continue;
    region->has_faulted.store(true);
    return ::mmap(begin, size, PROT_READ, MAP_PRIVATE | MAP_ANON | MAP_FIXED, -1, 0) != MAP_FAILED;
  }
  return false;
}

void on_bus_error(int number, siginfo_t* info, void* context) {
  const int cause = errno;
  const bool is_ours = replace_by_zeros(info->si_addr);
  errno = cause;
  if (is_ours) return;
  if ((earlier_bus_action.sa_flags & SA_SIGINFO) != 0) {
    earlier_bus_action.sa_sigaction(number, info, context);
  } else if (earlier_bus_action.sa_handler != SIG_DFL && earlier_bus_action.sa_handler != SIG_IGN) {
    earlier_bus_action.sa_handler(number);
  } else {
    ::sigaction(number, &earlier_bus_action, nullptr);
    std::raise(number);
  }
}

int install_bus_handler() {
  struct sigaction action {};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  return ::sigaction(SIGBUS, &action, &earlier_bus_action);
}

FaultRegion& take_fault_region() {
  for (FaultRegion* region = fault_regions.load(); region != nullptr; region = region->next) {
    if (!region->is_taken.exchange(true)) return *region;
  }
  auto* const region = new FaultRegion{.next = fault_regions.load()};
  while (!fault_regions.compare_exchange_weak(region->next, region)) {
  }
  return *region;
}

}  // namespace

FaultRegion& catch_faults(void* address, std::size_t size) {
  [[maybe_unused]] static const int installed = install_bus_handler();
  FaultRegion& region = take_fault_region();
  region.has_faulted.store(false);
  region.size.store(size);
  region.begin.store(static_cast<std::byte*>(address));
  return region;
}

void stop_catching_faults(FaultRegion& region) {
  region.begin.store(nullptr);
  region.is_taken.store(false);
}

}  // namespace aneext
