// Fences over MTLSharedEvent.

#include <mutex>

#include "backends/ane/driver/driver.hpp"
#include "backends/ane/driver/foundation.h"
#include "backends/ane/driver/shared_event.hpp"
#include "backends/ane/driver/system.hpp"
#include "core/text.hpp"

@protocol AneextMetal
- (id)newSharedEvent;
- (std::uint64_t)signaledValue;
- (void)setSignaledValue:(std::uint64_t)value;
- (unsigned)eventPort;
@end

namespace aneext::backends::ane {
namespace {

class SharedEvent final : public Fence {
 public:
  explicit SharedEvent(Object event) : event_(std::move(event)) {}

  std::uint64_t value() const override {
    require_engine();
    return guarded("read an event", [&] { return [as_id(event_) signaledValue]; });
  }

  void signal(std::uint64_t value) override {
    require_engine();
    const std::lock_guard lock(raising_);
    guarded("signal an event", [&] {
      if ([as_id(event_) signaledValue] < value) [as_id(event_) setSignaledValue:value];
    });
  }

  void* shared_event() const override { return event_.get(); }

 private:
  Object event_;
  std::mutex raising_;
};

bool is_shared_event(id object) { return [object respondsToSelector:@selector(signaledValue)]; }
bool engine_can_use(id event) { return [event respondsToSelector:@selector(eventPort)]; }

// A process with no window, such as Python in a terminal, can get no default device. Never
// released.
id find_metal_device() {
  const id device = find_function<id()>(Library::Metal, "MTLCreateSystemDefaultDevice")();
  if (device != nil) return device;
  NSArray* devices = find_function<id()>(Library::Metal, "MTLCopyAllDevices")();
  return [devices count] > 0 ? [devices objectAtIndex:0] : nil;
}

}  // namespace

std::shared_ptr<Fence> wrap_shared_event(void* event) {
  require_engine();
  return guarded("wrap an event", [&]() -> std::shared_ptr<Fence> {
    if (!could_be_object(event) || !is_shared_event(static_cast<id>(event))) {
      fail<InputError>("the handle is not an MTLSharedEvent");
    }
    if (!engine_can_use(static_cast<id>(event))) {
      fail<InputError>("the engine cannot use this MTLSharedEvent; turn Metal's validation off");
    }
    return std::make_shared<SharedEvent>(Object(event));
  });
}

std::shared_ptr<Fence> new_metal_event() {
  return guarded("make an event", []() -> std::shared_ptr<Fence> {
    static const id device = find_metal_device();
    const id event = [device newSharedEvent];
    Object owned(event);
    [event release];
    return engine_can_use(event) ? std::make_shared<SharedEvent>(std::move(owned)) : nullptr;
  });
}

}  // namespace aneext::backends::ane
