#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace aneext::backends {
class LoopBudget;
}

// What a kernel sees while a program runs.
namespace aneext::backends::cpu {

/// Stands, in a plan, for an address that is known only in a run. The default is null.
struct Slot {
  std::uint32_t storage = 0;
  std::int64_t offset = 0;  ///< In bytes.

  explicit operator bool() const { return storage != 0; }
  bool operator==(const Slot&) const = default;
};

/// Scratch memory of which each worker has its own piece.
struct WorkerSlot {
  Slot first;
  std::int64_t stride = 0;
};

class Frame {
 public:
  Frame(std::byte* const* storages, int threads, LoopBudget& loops)
      : storages_(storages), threads_(threads), loops_(&loops) {}

  /// Scratch is aligned to 64 bytes. A tensor is aligned only to its element, and nothing past its
  /// ends may be touched. The null slot gives null.
  template <class T = float>
  T* at(Slot slot) const {
    return reinterpret_cast<T*>(storages_[slot.storage] + slot.offset);
  }

  template <class T = float>
  T* at(WorkerSlot slot, int worker) const {
    return at<T>(Slot{slot.first.storage, slot.first.offset + worker * slot.stride});
  }

  /// What to pass to `parallel_for`.
  int threads() const { return threads_; }

  LoopBudget& loops() const { return *loops_; }

 private:
  std::byte* const* storages_;
  int threads_;
  LoopBudget* loops_;
};

/// One piece of a run. Many runs can be in it at once, so it changes nothing but its slots, and it
/// allocates nothing. It outlives the op. It may throw `InputError`; the plan adds the op's name.
using Thunk = std::function<void(const Frame&)>;

}  // namespace aneext::backends::cpu
