#pragma once

#include <atomic>
#include <cstddef>

namespace aneext_double {

/// The memory behind an `IOSurfaceRef`.
struct SurfaceMemory {
  std::byte* data = nullptr;
  std::size_t size = 0;
  std::atomic<int> locks = 0;

  /// Other threads may lock it for an instant at any time, so only the caller's lock counts.
  bool is_locked_by_this_thread() const;
};

SurfaceMemory& memory_of(void* surface);

}  // namespace aneext_double
