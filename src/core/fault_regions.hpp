#pragma once

#include <atomic>
#include <cstddef>

// Reading a mapped page that its file no longer has raises SIGBUS, which would end the process.
namespace aneext {

struct FaultRegion {
  std::atomic<std::byte*> begin = nullptr;
  std::atomic<std::size_t> size = 0;
  std::atomic<bool> has_faulted = false;
  std::atomic<bool> is_taken = true;
  FaultRegion* next = nullptr;
};

/// From now on a bus error in this mapping turns all of it to zeros, and sets `has_faulted`. The
/// first call installs a handler, which passes every other SIGBUS on to the one before it.
FaultRegion& catch_faults(void* address, std::size_t size);

/// Call it before unmapping.
void stop_catching_faults(FaultRegion& region);

}  // namespace aneext
