#include "backends/ane/driver/method.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <memory>

#include "backends/ane/driver/framework.hpp"
#include "core/text.hpp"

namespace aneext::backends::ane {
namespace {

std::string encoding_of(::Method method) {
  const char* types = method != nullptr ? method_getTypeEncoding(method) : nullptr;
  std::string encoding = types != nullptr ? types : "";
  std::erase_if(encoding, [](char c) { return c >= '0' && c <= '9'; });
  return encoding;
}

void list_methods(Class type, char sign, std::vector<ClassListing::Method>& methods) {
  unsigned count = 0;
  const std::unique_ptr<::Method[], decltype(&std::free)> list(class_copyMethodList(type, &count),
                                                               &std::free);
  for (unsigned i = 0; i < count; ++i) {
    methods.push_back({cat(sign, sel_getName(method_getName(list[i]))), encoding_of(list[i])});
  }
}

}  // namespace

MethodInfo::MethodInfo(std::vector<const MethodInfo*>& table, std::string_view feature,
                       const char* owner, SEL selector, const char* encoding)
    : owner_(objc_lookUpClass(owner + 1)), selector_(selector) {
  check_.method = cat(owner[0], "[", owner + 1, " ", sel_getName(selector), "]");
  check_.feature = feature;
  check_.expected = encoding;
  // BOOL is a bool on arm64 macOS, and a kind of char with the test double.
  std::replace(check_.expected.begin(), check_.expected.end(), 'B', @encode(BOOL)[0]);
  if (owner_ != Nil) {
    check_.found = encoding_of(owner[0] == '+' ? class_getClassMethod(owner_, selector)
                                               : class_getInstanceMethod(owner_, selector));
  }
  check_.ok = check_.found == check_.expected;
  table.push_back(this);
}

bool is_tracing() {
  static const bool tracing = [] {
    const char* setting = std::getenv("ANEEXT_TRACE");
    return setting != nullptr && *setting != '\0' && std::string_view(setting) != "0";
  }();
  return tracing;
}

TracedCall::TracedCall(const std::string& method, const std::vector<std::string>& arguments)
    : call_(cat(method, " (", join(arguments), ")")) {}

TracedCall::~TracedCall() {
  std::fprintf(stderr, "aneext: %s -> %s in %.0f us\n", call_.c_str(), result_.c_str(),
               watch_.seconds() * 1e6);
}

std::string traced(id object) {
  constexpr std::size_t kMax = 2000;
  if (object == nil) return "nil";
  // Describing these would spell out the user's weights.
  if ([object isKindOfClass:[NSData class]]) return "<data>";
  std::string line;
  if ([object isKindOfClass:[NSDictionary class]]) {
    NSDictionary* dictionary = object;
    NSArray* keys = [dictionary allKeys];
    for (unsigned long i = 0; i < [keys count]; ++i) {
      const id key = [keys objectAtIndex:i];
      line += cat(i > 0 ? ", " : "", text_of(key), ": ", traced([dictionary objectForKey:key]));
    }
    return cat("{", line, "}");
  }
  for (const char c : text_of(object).substr(0, kMax)) {
    const bool blank = c == ' ' || c == '\n' || c == '\t';
    if (!blank || !line.ends_with(' ')) line += blank ? ' ' : c;
  }
  return line;
}

std::vector<ClassListing> list_private_classes() {
  std::vector<Class> classes(static_cast<std::size_t>(objc_getClassList(nullptr, 0)));
  const int found = objc_getClassList(classes.data(), static_cast<int>(classes.size()));
  classes.resize(std::min(classes.size(), static_cast<std::size_t>(found)));

  std::vector<ClassListing> listings;
  for (const Class type : classes) {
    ClassListing listing{class_getName(type), {}};
    if (!listing.name.starts_with("_ANE") && !listing.name.starts_with("ANE")) continue;
    list_methods(object_getClass(type), '+', listing.methods);
    list_methods(type, '-', listing.methods);
    std::ranges::sort(listing.methods, {}, &ClassListing::Method::selector);
    listings.push_back(std::move(listing));
  }
  std::ranges::sort(listings, {}, &ClassListing::name);
  return listings;
}

}  // namespace aneext::backends::ane
