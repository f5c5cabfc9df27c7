#include "runtime/queue/timeline.hpp"

#include <algorithm>

namespace aneext::runtime {

void Timeline::raise(std::uint64_t value) {
  if (value > value_.load()) value_.store(value);
  // A device awaits an event of our own only for a pending value.
  if (foreign_ || (fence_ && !pending_.empty())) fence_->signal(value);
}

void Timeline::complete_pending(std::uint64_t value) {
  --pending_[value];
  while (!pending_.empty() && pending_.begin()->second == 0) {
    raise(pending_.begin()->first);
    pending_.erase(pending_.begin());
  }
}

bool Timeline::has_pending(std::uint64_t low, std::uint64_t high) const {
  const auto first = pending_.lower_bound(low);
  return first != pending_.end() && first->first <= high;
}

backends::FencePoint Timeline::for_device(const backends::Backend& backend, std::uint64_t value) {
  if (!backend.takes_fences()) return {};
  if (!fence_) fence_ = backend.make_fence();
  return {fence_, value};
}

bool Timeline::device_may_signal(std::uint64_t value, std::uint64_t awaited) const {
  // A caller's event must rise with no CPU thread in between, so there we trust the device's order.
  const auto next = pending_.upper_bound(std::max(awaited, foreign_ ? submitted_ : 0));
  return next == pending_.end() || next->first >= value;
}

void Timeline::note_submitted(std::uint64_t value) { submitted_ = std::max(submitted_, value); }

bool Timeline::device_may_await(std::uint64_t value) const {
  return submitted_ >= value || (foreign_ && !has_pending(submitted_ + 1, value));
}

void Timeline::orphan() {
  pending_.clear();
  submitted_ = 0;
  orphaned_ = true;
}

}  // namespace aneext::runtime
