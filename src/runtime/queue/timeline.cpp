#include "runtime/queue/timeline.hpp"

#include <algorithm>

#include "backends/ane/driver/driver.hpp"

namespace aneext::runtime {

void Timeline::raise(std::uint64_t value) {
  if (value > value_.load()) value_.store(value);
  // The engine awaits an event of our own only for a value that is owed.
  if (foreign_ || (fence_ && !owed_.empty())) fence_->signal(value);
}

void Timeline::pay(std::uint64_t value) {
  --owed_[value];
  while (!owed_.empty() && owed_.begin()->second == 0) {
    raise(owed_.begin()->first);
    owed_.erase(owed_.begin());
  }
}

bool Timeline::is_owed(std::uint64_t low, std::uint64_t high) const {
  const auto first = owed_.lower_bound(low);
  return first != owed_.end() && first->first <= high;
}

backends::FencePoint Timeline::for_engine(std::uint64_t value) {
  if (!backends::ane::status().events) return {};
  if (!fence_) fence_ = backends::ane::make_shared_event();
  return {fence_, value};
}

bool Timeline::engine_may_signal(std::uint64_t value, std::uint64_t awaited) const {
  // A caller's event must rise with no CPU thread in between, so there we trust the engine's order.
  const auto next = owed_.upper_bound(std::max(awaited, foreign_ ? promised_ : 0));
  return next == owed_.end() || next->first >= value;
}

void Timeline::promise(std::uint64_t value) { promised_ = std::max(promised_, value); }

bool Timeline::engine_may_await(std::uint64_t value) const {
  if (!backends::ane::status().events) return false;
  return promised_ >= value || (foreign_ && !is_owed(promised_ + 1, value));
}

void Timeline::orphan() {
  owed_.clear();
  promised_ = 0;
  orphaned_ = true;
}

}  // namespace aneext::runtime
