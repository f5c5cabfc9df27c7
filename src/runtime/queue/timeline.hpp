#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <utility>

#include "backends/backend.hpp"

namespace aneext::runtime {

/// The state behind an `Event`. Only `value` and `foreign` are safe without the scheduler's lock.
class Timeline {
 public:
  Timeline() = default;
  explicit Timeline(std::shared_ptr<backends::Fence> shared_event)
      : foreign_(true), fence_(std::move(shared_event)) {}

  /// Whether it is a caller's shared event, which can rise without our hearing of it.
  bool foreign() const { return foreign_; }

  std::uint64_t value() const { return foreign_ ? fence_->value() : value_.load(); }
  void raise(std::uint64_t value);

  /// Notes a pending signal: a request will signal `value` when it ends.
  void add_pending(std::uint64_t value) { ++pending_[value]; }

  /// The request has ended. Its signal waits for every lower pending one, or a request that fails
  /// early would release the waiters of one that is still running.
  void complete_pending(std::uint64_t value);

  /// Whether a value from `low` to `high` is pending.
  bool has_pending(std::uint64_t low, std::uint64_t high) const;

  /// What the device needs in order to signal or await `value`; empty if it cannot.
  backends::FencePoint for_device(const backends::Backend& backend, std::uint64_t value);

  /// Whether the device may signal `value` itself, though it will not wait for lower pending
  /// values. `awaited` is the value of this event that the request waits for first, or 0.
  bool device_may_signal(std::uint64_t value, std::uint64_t awaited) const;

  /// Notes that the device has accepted a request that signals `value`.
  void note_submitted(std::uint64_t value);

  /// Whether a request may wait for `value` on the device, where it holds up those behind it. It
  /// may not if one of those could be the request that signals it.
  bool device_may_await(std::uint64_t value) const;

  /// After a fork: the requests with pending signals stayed in the parent.
  void orphan();
  bool orphaned() const { return orphaned_; }

 private:
  const bool foreign_ = false;
  std::shared_ptr<backends::Fence> fence_;  ///< Our own is made when a device first needs it.
  std::atomic<std::uint64_t> value_ = 0;
  std::map<std::uint64_t, int> pending_;  ///< By value, the requests that have yet to end.
  std::uint64_t submitted_ = 0;  ///< The highest value that a device has been told to signal.
  bool orphaned_ = false;
};

}  // namespace aneext::runtime
