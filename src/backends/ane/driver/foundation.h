// The little of Foundation that we use, declared here so that one source builds against Apple's
// runtime and against GNUstep, with no SDK. For Objective-C++ files only.
#pragma once

#include <objc/runtime.h>

#include <string>
#include <string_view>
#include <vector>

#include "aneext/error.hpp"
#include "backends/ane/driver/object.hpp"

__attribute__((objc_root_class))
@interface NSObject {
  Class isa;
}
+ (Class)class;
+ (id)new;
- (id)retain;
- (oneway void)release;
- (id)description;
- (BOOL)isKindOfClass:(Class)type;
- (BOOL)respondsToSelector:(SEL)selector;
@end

@interface NSString : NSObject
+ (id)stringWithUTF8String:(const char*)text;
- (const char*)UTF8String;
@end

@interface NSNumber : NSObject
+ (id)numberWithLongLong:(long long)value;
- (long long)longLongValue;
@end

@interface NSData : NSObject
+ (id)dataWithBytes:(const void*)bytes length:(unsigned long)length;
@end

@interface NSURL : NSObject
+ (id)fileURLWithPath:(id)path isDirectory:(BOOL)directory;
@end

@interface NSArray : NSObject
+ (id)arrayWithObjects:(const id*)objects count:(unsigned long)count;
- (unsigned long)count;
- (id)objectAtIndex:(unsigned long)index;
@end

@interface NSDictionary : NSObject
+ (id)dictionaryWithObjects:(const id*)objects forKeys:(const id*)keys count:(unsigned long)count;
- (NSArray*)allKeys;
- (id)objectForKey:(id)key;
@end

@interface NSError : NSObject
- (id)domain;
- (long)code;
@end

@interface NSException : NSObject
- (id)name;
- (id)reason;
@end

extern "C" NSString* NSTemporaryDirectory();

namespace aneext::backends::ane {

class AutoreleasePool {
 public:
  AutoreleasePool();
  AutoreleasePool(const AutoreleasePool&) = delete;
  AutoreleasePool& operator=(const AutoreleasePool&) = delete;
  ~AutoreleasePool();

 private:
  void* pool_;
};

inline id as_id(const Object& object) { return static_cast<id>(object.get()); }

struct DictionaryEntry {
  std::string key;
  id value;
};

// These give autoreleased objects.
id ns_string(const std::string& text);
id ns_number(long long value);
id ns_array(const std::vector<id>& items);
id ns_dictionary(const std::vector<DictionaryEntry>& entries);

/// The object's `description`; empty for nil.
std::string text_of(id object);

Property to_property(id object);

/// `error` may be nil: the framework often fails without one.
DeviceError to_device_error(std::string_view action, NSError* error);

[[noreturn]] void fail_with_exception(std::string_view action, NSException* exception);

/// Runs `body` in a pool of its own, and turns an `NSException` into a `DeviceError`. Every way
/// into Objective-C needs it, because C++ cannot catch an `NSException`.
template <class Body>
auto guarded(std::string_view action, const Body& body) {
  const AutoreleasePool pool;
  NSException* raised = nil;
  @try {
    return body();
  } @catch (NSException* exception) {
    raised = exception;
  }
  fail_with_exception(action, raised);
}

}  // namespace aneext::backends::ane
