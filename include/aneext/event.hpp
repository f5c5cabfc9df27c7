#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

namespace aneext {

namespace runtime {
class Timeline;
}

using Seconds = std::chrono::duration<double>;

/// A timeline fence: a counter that starts at 0 and only rises. Queued requests wait for it and
/// signal it. Copies share the counter. Safe from any thread.
class Event {
 public:
  Event();
  explicit Event(std::shared_ptr<runtime::Timeline> timeline) : timeline_(std::move(timeline)) {}

  /// Wraps and retains an `id<MTLSharedEvent>`. Throws `InputError` for any other object, and
  /// `DeviceError` where there is no engine.
  static Event from_metal(void* shared_event);

  std::uint64_t value() const;

  /// Raises the counter to `value`, if it is lower.
  void signal(std::uint64_t value) const;

  /// Blocks until the counter is at least `value`; false if `timeout` passes first. A request that
  /// fails signals too, so its `Status` says whether its outputs are good.
  bool wait(std::uint64_t value, std::optional<Seconds> timeout = {}) const;

  /// For aneext's own use.
  const std::shared_ptr<runtime::Timeline>& timeline() const { return timeline_; }

 private:
  std::shared_ptr<runtime::Timeline> timeline_;
};

struct EventPoint {
  Event event;
  std::uint64_t value;
};

}  // namespace aneext
