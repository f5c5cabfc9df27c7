#include "backends/ane/driver/foundation.h"

#include <sys/mman.h>
#include <unistd.h>

#include "backends/ane/driver/system.hpp"
#include "core/text.hpp"

#ifdef __APPLE__
extern "C" void* objc_autoreleasePoolPush();
extern "C" void objc_autoreleasePoolPop(void* pool);
#else
@interface NSAutoreleasePool : NSObject
@end
#endif

namespace aneext::backends::ane {

#ifdef __APPLE__
AutoreleasePool::AutoreleasePool() : pool_(objc_autoreleasePoolPush()) {}
AutoreleasePool::~AutoreleasePool() { objc_autoreleasePoolPop(pool_); }
#else
AutoreleasePool::AutoreleasePool() {
  // This runtime looks a class up by name at every mention.
  static const Class pools = [NSAutoreleasePool class];
  pool_ = [pools new];
}
AutoreleasePool::~AutoreleasePool() { [static_cast<id>(pool_) release]; }
#endif

Object::Object(void* object) : object_([static_cast<id>(object) retain]) {}

Object::~Object() {
  if (object_ == nullptr || is_forked_child()) return;
  const AutoreleasePool pool;
  [static_cast<id>(object_) release];
}

const Property* Property::find(std::string_view key) const {
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (keys[i] == key) return &items[i];
  }
  return nullptr;
}

id ns_string(const std::string& text) {
  const id string = [NSString stringWithUTF8String:text.c_str()];
  if (string == nil) fail<DeviceError>("Apple's framework takes only UTF-8, not ", quote(text));
  return string;
}

id ns_number(long long value) { return [NSNumber numberWithLongLong:value]; }

id ns_array(const std::vector<id>& items) {
  return [NSArray arrayWithObjects:items.data() count:items.size()];
}

id ns_dictionary(const std::vector<DictionaryEntry>& entries) {
  std::vector<id> keys;
  std::vector<id> values;
  for (const DictionaryEntry& entry : entries) {
    keys.push_back(ns_string(entry.key));
    values.push_back(entry.value);
  }
  return [NSDictionary dictionaryWithObjects:values.data() forKeys:keys.data() count:keys.size()];
}

std::string text_of(id object) {
  const char* text = [static_cast<NSString*>([object description]) UTF8String];
  return text != nullptr ? text : "";
}

Property to_property(id object) {
  Property property;
  if ([object isKindOfClass:[NSNumber class]]) {
    property.kind = Property::Kind::Number;
    property.number = [static_cast<NSNumber*>(object) longLongValue];
  } else if ([object isKindOfClass:[NSString class]]) {
    property.kind = Property::Kind::Text;
    property.text = text_of(object);
  } else if ([object isKindOfClass:[NSArray class]]) {
    property.kind = Property::Kind::Array;
    NSArray* array = object;
    for (unsigned long i = 0; i < [array count]; ++i) {
      property.items.push_back(to_property([array objectAtIndex:i]));
    }
  } else if ([object isKindOfClass:[NSDictionary class]]) {
    property.kind = Property::Kind::Dictionary;
    NSDictionary* dictionary = object;
    NSArray* keys = [dictionary allKeys];
    for (unsigned long i = 0; i < [keys count]; ++i) {
      const id key = [keys objectAtIndex:i];
      property.keys.push_back(text_of(key));
      property.items.push_back(to_property([dictionary objectForKey:key]));
    }
  }
  return property;
}

DeviceError to_device_error(std::string_view action, NSError* error) {
  if (error == nil) {
    return DeviceError(cat("the Neural Engine failed to ", action, ", and gave no reason"));
  }
  const std::string domain = text_of([error domain]);
  const std::string text = text_of(error);
  const long code = [error code];
  return DeviceError(
      cat("the Neural Engine failed to ", action, " (", domain, ", code ", code, "): ", text),
      domain, code, text);
}

void fail_with_exception(std::string_view action, NSException* exception) {
  const std::string name = text_of([exception name]);
  const std::string reason = text_of([exception reason]);
  throw DeviceError(cat("Apple's framework raised ", name, " when asked to ", action, ": ", reason),
                    name, 0, reason);
}

Object make_number_dictionary(const std::vector<std::pair<std::string, std::int64_t>>& entries) {
  return guarded("make a dictionary", [&] {
    std::vector<DictionaryEntry> numbers;
    numbers.reserve(entries.size());
    for (const auto& [key, value] : entries) numbers.push_back({key, ns_number(value)});
    return Object(ns_dictionary(numbers));
  });
}

std::string temporary_folder() {
  return guarded("name the temporary folder", [] { return text_of(NSTemporaryDirectory()); });
}

bool could_be_object(const void* handle) {
  const auto address = reinterpret_cast<std::uintptr_t>(handle);
  const auto page = static_cast<std::uintptr_t>(::sysconf(_SC_PAGESIZE));
  if (address < page || address % alignof(void*) != 0) return false;
  char* start = const_cast<char*>(static_cast<const char*>(handle)) - address % page;
  return ::msync(start, page, MS_ASYNC) == 0;
}

}  // namespace aneext::backends::ane
