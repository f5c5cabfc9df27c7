#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "runtime/queue/slots.hpp"

namespace aneext::runtime {

/// Whether one of the two writes memory that the other uses.
bool conflict(const Footprint& a, const Footprint& b);

/// The tensors that a request should have written and did not. Whoever reads one next would
/// compute a wrong answer, and may never have seen the failure.
///
/// A request can be cancelled before earlier ones have run, so each call gives the request's
/// `position` in the order of all requests, and sees only what happened before it.
class StaleMemory {
 public:
  /// Marks the outputs, and the states too if the request had started. `overtakes` says that it
  /// ended before some request that it should have followed.
  void mark(const Footprint& failed, std::uint64_t position, bool started, bool overtakes);

  /// Throws `DeviceError` if the request would read stale memory: each time for a state, and once
  /// for an input, which the caller can refill unseen. Otherwise its outputs are fresh again.
  void check(Footprint& footprint, std::uint64_t position);

  void forget_freed();

 private:
  struct Mark {
    bool overlaps(const Footprint::Use& use) const;

    std::weak_ptr<backends::Buffer> buffer;
    const std::byte* data;
    std::size_t size;
    std::uint64_t position;
    Claims claims;  ///< Send the synchronous runs that touch it to `check`.
  };

  void add(std::weak_ptr<backends::Buffer> buffer, const std::byte* data, std::size_t size,
           std::uint64_t position);
  void forget(const Footprint::Use& use, std::uint64_t before);

  std::vector<Mark> marks_;
};

}  // namespace aneext::runtime
