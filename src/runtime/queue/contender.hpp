#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "aneext/event.hpp"
#include "runtime/queue/slots.hpp"

namespace aneext::runtime {

/// What has a place in the order in which requests use shared memory: a job, or a synchronous run
/// that has to wait.
class Contender {
 public:
  /// `slots` and `footprint` must live for as long as it has a slot.
  Contender(Slots& slots, Footprint& footprint, std::optional<EventPoint> wait = {},
            std::optional<EventPoint> signal = {})
      : slots_(slots), footprint_(footprint), wait_(std::move(wait)), signal_(std::move(signal)) {}

  bool ended() const { return ended_.load(); }

 private:
  friend class Scheduler;

  Slots& slots() const { return slots_; }
  Footprint& footprint() const { return footprint_; }
  bool event_reached() const { return !wait_ || wait_->event.value() >= wait_->value; }
  /// Whether an earlier user of its memory has yet to end.
  bool is_blocked() const { return !blockers_.empty() || footprint_.claims.awaits_run(); }

  Slots& slots_;
  Footprint& footprint_;
  const std::optional<EventPoint> wait_;
  const std::optional<EventPoint> signal_;
  std::atomic<bool> ended_ = false;

  // Under the scheduler's lock.
  std::uint64_t position_ = 0;
  std::vector<Contender*> blockers_;  ///< Those that must end first.
  bool dispatched_ = false;           ///< It is no longer among the blocked.
};

}  // namespace aneext::runtime
