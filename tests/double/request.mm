// _ANERequest, and what goes into one.

#include <Block.h>

#include <vector>

#include "objects.h"

namespace aneext_double {
namespace {

using aneext::backends::ane::as_id;
using aneext::backends::ane::Object;
using HandlerBlock = void (^)(BOOL, NSError*);

struct WrapperPayload final : Payload {
  explicit WrapperPayload(void* object, std::uint64_t number = 0)
      : wrapped(object), value(number) {}

  Object wrapped;  // A surface, or an event to wait for or signal at `value`.
  std::uint64_t value;
};

struct EventsPayload final : Payload {
  EventsPayload(id signal_events, id wait_events) : signals(signal_events), waits(wait_events) {}

  Object signals;
  Object waits;
};

struct StatisticsPayload final : Payload {
  std::uint64_t nanoseconds = 0;
};

struct RequestPayload final : Payload, DriverRequest {
  ~RequestPayload() override {
    // The handler goes last, since its release tells aneext that everything else has.
    kept.clear();
    statistics = {};
    if (handler != nullptr) Block_release(handler);
  }

  bool has_handler() const override { return handler != nullptr; }

  void call_handler(const Failure& failure) const override {
    const aneext::backends::ane::AutoreleasePool pool;
    handler(failure ? NO : YES, to_error(failure));
  }

  const WrapperPayload& keep(NSArray* wrappers, unsigned long index) {
    return content_of<WrapperPayload>(as_id(kept.emplace_back([wrappers objectAtIndex:index])));
  }

  void read_surfaces(NSArray* wrappers, NSArray* indices, std::vector<BoundSurface>& bound) {
    if ([wrappers count] != [indices count]) indices_match = false;
    for (unsigned long i = 0; indices_match && i < [wrappers count]; ++i) {
      NSNumber* index = [indices objectAtIndex:i];
      bound.push_back({&memory_of(keep(wrappers, i).wrapped.get()), [index longLongValue]});
    }
  }

  void read_events(NSArray* wrappers, std::vector<EventPoint>& points) {
    for (unsigned long i = 0; i < [wrappers count]; ++i) {
      const WrapperPayload& wrapper = keep(wrappers, i);
      points.push_back({&content_of<EventPayload>(as_id(wrapper.wrapped)).value, wrapper.value});
    }
  }

  std::vector<Object> kept;
  Object statistics;
  HandlerBlock handler = nullptr;
};

}  // namespace

DriverRequest& request_of(id request) { return content_of<RequestPayload>(request); }

}  // namespace aneext_double

using namespace aneext_double;

@interface _ANEIOSurfaceObject : DoubleObject
@end

@implementation _ANEIOSurfaceObject
+ (id)objectWithIOSurface:(__IOSurface*)surface {
  return surface != nullptr ? [create<WrapperPayload>(self, surface) autorelease] : nil;
}
@end

@interface _ANESharedWaitEvent : DoubleObject
@end

@implementation _ANESharedWaitEvent
+ (id)waitEventWithValue:(std::uint64_t)value sharedEvent:(id)event eventType:(std::uint64_t)type {
  return event != nil && type == 0 ? [create<WrapperPayload>(self, event, value) autorelease] : nil;
}
@end

@interface _ANESharedSignalEvent : DoubleObject
@end

@implementation _ANESharedSignalEvent
+ (id)signalEventWithValue:(std::uint64_t)value
               symbolIndex:(unsigned)symbol
                 eventType:(std::int64_t)type
               sharedEvent:(id)event {
  if (event == nil || symbol != 0 || type != 0) return nil;
  return [create<WrapperPayload>(self, event, value) autorelease];
}
@end

@interface _ANESharedEvents : DoubleObject
@end

@implementation _ANESharedEvents
+ (id)sharedEventsWithSignalEvents:(id)signals waitEvents:(id)waits {
  return [create<EventsPayload>(self, signals, waits) autorelease];
}
@end

@interface _ANEPerformanceStats : DoubleObject
@end

@implementation _ANEPerformanceStats
- (std::uint64_t)hwExecutionTime {
  return content_of<StatisticsPayload>(self).nanoseconds;
}
@end

@interface _ANERequest : DoubleObject
@end

@implementation _ANERequest
+ (id)requestWithInputs:(id)inputs
           inputIndices:(id)input_indices
                outputs:(id)outputs
          outputIndices:(id)output_indices
          weightsBuffer:(id)__attribute__((unused))weights
              perfStats:(id)__attribute__((unused))statistics
         procedureIndex:(NSNumber*)procedure
           sharedEvents:(id)events
      transactionHandle:(id)__attribute__((unused))transaction {
  const id request = [create<RequestPayload>(self) autorelease];
  auto& content = content_of<RequestPayload>(request);
  content.read_surfaces(inputs, input_indices, content.surfaces.inputs);
  content.read_surfaces(outputs, output_indices, content.surfaces.outputs);
  content.procedure = [procedure longLongValue];
  if (events != nil) {
    content.read_events(as_id(content_of<EventsPayload>(events).waits), content.waits);
    content.read_events(as_id(content_of<EventsPayload>(events).signals), content.signals);
  }
  return request;
}

- (void)setCompletionHandler:(HandlerBlock)handler {
  const HandlerBlock earlier =
      std::exchange(content_of<RequestPayload>(self).handler, Block_copy(handler));
  if (earlier != nullptr) Block_release(earlier);
}

- (BOOL)validate {
  return content_of<RequestPayload>(self).is_valid();
}

// One object serves every run, so that the double allocates nothing where aneext must not.
- (id)perfStats {
  auto& content = content_of<RequestPayload>(self);
  if (content.engine_nanoseconds == 0) return nil;
  if (!content.statistics) {
    static const Class type = [_ANEPerformanceStats class];
    content.statistics = Object([create<StatisticsPayload>(type) autorelease]);
  }
  content_of<StatisticsPayload>(as_id(content.statistics)).nanoseconds = content.engine_nanoseconds;
  return as_id(content.statistics);
}
@end
