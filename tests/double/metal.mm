// As much of Metal as makes an MTLSharedEvent.

#include "control.h"
#include "knobs.hpp"
#include "objects.h"

using aneext_double::content_of;
using aneext_double::EventPayload;

@interface DoubleSharedEvent : DoubleObject
@end

@implementation DoubleSharedEvent
- (std::uint64_t)signaledValue {
  return aneext_double_event_value(self);
}
- (void)setSignaledValue:(std::uint64_t)value {
  aneext_double_event_signal(self, value);
}
- (unsigned)eventPort {
  return 1;
}
@end

@interface DoubleDevice : NSObject
@end

@implementation DoubleDevice
- (id)newSharedEvent {
  return static_cast<id>(aneext_double_event_create());
}
@end

extern "C" [[gnu::visibility("default")]] id MTLCreateSystemDefaultDevice() {
  return aneext_double::knobs().default_metal_device.on() ? [DoubleDevice new] : nil;
}

extern "C" [[gnu::visibility("default")]] id MTLCopyAllDevices() {
  return [aneext::backends::ane::ns_array({[[DoubleDevice new] autorelease]}) retain];
}

void* aneext_double_event_create() {
  return aneext_double::create<EventPayload>([DoubleSharedEvent class]);
}

uint64_t aneext_double_event_value(void* event) {
  return content_of<EventPayload>(static_cast<id>(event)).value;
}

void aneext_double_event_signal(void* event, uint64_t value) {
  aneext_double::raise_event({&content_of<EventPayload>(static_cast<id>(event)).value, value});
}

void aneext_double_event_release(void* event) { [static_cast<id>(event) release]; }
