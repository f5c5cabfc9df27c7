#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "runtime/queue/slots.hpp"

namespace aneext::runtime {

/// Whether one of the two writes memory that the other uses.
bool conflict(const Footprint& a, const Footprint& b);

/// The tensors that a queued request should have written and did not. Whoever reads one next would
/// compute a wrong answer, and may never have seen the failure.
class StaleMemory {
 public:
  /// Marks the outputs, and the states too if the request had started.
  void mark(const Footprint& failed, bool started);

  /// Throws `DeviceError` if the request would read stale memory: each time for a state, and once
  /// for an input, which the caller can refill unseen. Otherwise its outputs are fresh again.
  void check(Footprint& footprint);

  void forgive_states(const Footprint& footprint);

  std::size_t size() const { return marks_.size(); }

 private:
  struct Mark {
    bool overlaps(const Footprint::Use& use) const;

    std::weak_ptr<backends::Buffer> buffer;
    const std::byte* data;
    std::size_t size;
    std::uint64_t failure;
  };

  void forget(const Footprint::Use& use);

  std::vector<Mark> marks_;
  std::uint64_t failures_ = 0;
};

}  // namespace aneext::runtime
