#include "objects.h"

#include "knobs.hpp"

@interface NSError (Double)
+ (id)errorWithDomain:(id)domain code:(long)code userInfo:(id)information;
@end

@interface NSException (Double)
+ (id)exceptionWithName:(id)name reason:(id)reason userInfo:(id)information;
@end

@implementation DoubleObject
+ (id)alloc {
  ++aneext_double::knobs().objects;
  return [super alloc];
}

- (id)retain {
  ++payload->references;
  return self;
}

- (oneway void)release {
  if (--payload->references == 0) [self dealloc];
}

- (void)dealloc {
  --aneext_double::knobs().objects;
  delete payload;
  [super dealloc];
}
@end

namespace aneext_double {

using namespace aneext::backends::ane;
using aneext::backends::ane::Property;  // Not the runtime's.

id to_error(const Failure& failure) {
  if (failure.kind != Failure::Kind::Error) return nil;
  constexpr const char* kDescriptionKey = "NSLocalizedDescriptionKey";  // As GNUstep spells it.
  return [NSError errorWithDomain:ns_string(failure.domain)
                             code:failure.code
                         userInfo:ns_dictionary({{kDescriptionKey, ns_string(failure.text)}})];
}

id to_object(const Property& property) {
  if (property.kind == Property::Kind::Number) return ns_number(property.number);
  if (property.kind == Property::Kind::Text) return ns_string(property.text);
  std::vector<id> items;
  items.reserve(property.items.size());
  for (const Property& item : property.items) items.push_back(to_object(item));
  if (property.kind == Property::Kind::Array) return ns_array(items);
  std::vector<DictionaryEntry> entries;
  entries.reserve(items.size());
  for (std::size_t i = 0; i < items.size(); ++i) entries.push_back({property.keys[i], items[i]});
  return ns_dictionary(entries);
}

BOOL report(const Failure& failure, NSError** error) {
  if (failure.kind == Failure::Kind::Exception) {
    @throw [NSException exceptionWithName:ns_string("NSInternalInconsistencyException")
                                   reason:ns_string("injected by the test double")
                                 userInfo:nil];
  }
  if (failure.kind == Failure::Kind::Error && error != nullptr) *error = to_error(failure);
  return failure ? NO : YES;
}

}  // namespace aneext_double
