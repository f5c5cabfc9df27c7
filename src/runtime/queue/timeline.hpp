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

  /// Notes that a request will signal `value` when it ends.
  void owe(std::uint64_t value) { ++owed_[value]; }

  /// Signals for a request that has ended, once those that owe less have too. Otherwise a request
  /// that fails early would release the waiters of one that is still running.
  void pay(std::uint64_t value);

  /// Whether some request owes a value from `low` to `high`.
  bool is_owed(std::uint64_t low, std::uint64_t high) const;

  /// What the engine needs in order to signal or await `value`; empty if the system cannot.
  backends::FencePoint for_engine(std::uint64_t value);

  /// Whether the engine may signal `value` itself, which it does whatever lower values are owed.
  /// `awaited` is the value of this event that the request waits for first, or 0.
  bool engine_may_signal(std::uint64_t value, std::uint64_t awaited) const;

  /// Notes that the engine has accepted a request that signals `value`.
  void promise(std::uint64_t value);

  /// Whether a request may wait for `value` on the engine, where it may hold up those behind it.
  /// It may unless one of those could be the request that signals it.
  bool engine_may_await(std::uint64_t value) const;

  /// After a fork: the requests that owe a signal stayed in the parent.
  void orphan();
  bool orphaned() const { return orphaned_; }

 private:
  const bool foreign_ = false;
  std::shared_ptr<backends::Fence> fence_;  ///< Our own is made when the engine first needs it.
  std::atomic<std::uint64_t> value_ = 0;
  std::map<std::uint64_t, int> owed_;  ///< By value, the requests that have yet to end.
  std::uint64_t promised_ = 0;
  bool orphaned_ = false;
};

}  // namespace aneext::runtime
