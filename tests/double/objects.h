// What the double's Objective-C classes have in common.
#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

#include "backends/ane/driver/foundation.h"
#include "driver.hpp"
#include "failure.hpp"

struct __IOSurface;

@interface NSObject (Double)
+ (id)alloc;
- (id)autorelease;
- (void)dealloc;
@end

@interface NSURL (Double)
- (id)path;
@end

@interface NSData (Double)
- (const void*)bytes;
- (unsigned long)length;
@end

namespace aneext_double {

struct Payload {
  Payload() = default;
  Payload(const Payload&) = delete;
  Payload& operator=(const Payload&) = delete;
  virtual ~Payload() = default;

  // Counted here, where ThreadSanitizer can see it, and not inside GNUstep.
  std::atomic<int> references = 1;
};

struct EventPayload : Payload {
  std::atomic<std::uint64_t> value = 0;
};

}  // namespace aneext_double

/// Owns a C++ payload, which this runtime cannot construct as an instance variable.
@interface DoubleObject : NSObject {
 @public
  aneext_double::Payload* payload;
}
@end

namespace aneext_double {

/// Not autoreleased.
template <class Content, class... Arguments>
id create(Class type, Arguments&&... arguments) {
  DoubleObject* object = [type alloc];
  object->payload = new Content(std::forward<Arguments>(arguments)...);
  return object;
}

template <class Content>
Content& content_of(id object) {
  return *static_cast<Content*>(static_cast<DoubleObject*>(object)->payload);
}

DriverRequest& request_of(id request);

id to_error(const Failure& failure);
id to_object(const aneext::backends::ane::Property& property);

/// Returns NO and sets the error, or raises, as `failure` says.
BOOL report(const Failure& failure, NSError** error);

}  // namespace aneext_double
