#pragma once

#include <cstdint>

namespace aneext::backends {

/// A timeline: a counter that only rises. Safe from any thread; nothing here blocks.
class Fence {
 public:
  Fence() = default;
  Fence(const Fence&) = delete;
  Fence& operator=(const Fence&) = delete;
  virtual ~Fence() = default;

  virtual std::uint64_t value() const = 0;

  /// Raises the counter to `value`, if it is lower.
  virtual void signal(std::uint64_t value) = 0;

  /// The `MTLSharedEvent` that the engine can wait on and signal, or null if there is none.
  virtual void* shared_event() const { return nullptr; }
};

}  // namespace aneext::backends
