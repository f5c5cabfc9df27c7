// What the framework says of the machine, and the double's start-up.

#include <mutex>

#include "control.h"
#include "core/text.hpp"
#include "daemon.hpp"
#include "knobs.hpp"
#include "objects.h"

using aneext::backends::ane::ns_string;
using aneext_double::knobs;

@interface _ANEDeviceInfo : NSObject
@end

@implementation _ANEDeviceInfo
+ (BOOL)hasANE {
  return !knobs().vm.on();
}
+ (BOOL)isVirtualMachine {
  return knobs().vm.on();
}
+ (unsigned)numANECores {
  return 16;
}
+ (id)aneArchitectureType {
  if (knobs().vm.on()) return nil;
  return ns_string(aneext::cat("h", 13 + static_cast<int>(knobs().chip), "g"));
}
+ (id)buildVersion {
  return ns_string(knobs().os_build);
}
@end

@interface _ANEVirtualClient : NSObject
@end

@implementation _ANEVirtualClient
+ (id)sharedConnection {
  return nil;
}
@end

namespace aneext_double {
namespace {

/// Plays an OS update that gave `method`, "Class selector", another signature.
void change_encoding(const std::string& method) {
  // The GNU runtime has no call for this; these are the first fields of its method.
  struct MethodFields {
    SEL name;
    const char* types;
  };
  const std::size_t space = method.find(' ');
  const Class type = objc_lookUpClass(method.substr(0, space).c_str());
  const SEL selector = sel_registerName(method.substr(space + 1).c_str());
  ::Method found = class_getInstanceMethod(type, selector);
  if (found == nullptr) found = class_getClassMethod(type, selector);
  if (found == nullptr) return violation("ANEEXT_DOUBLE_ENCODING names no method");
  reinterpret_cast<MethodFields*>(found)->types = "d24@0:8d16";
}

}  // namespace
}  // namespace aneext_double

void aneext_double_start() {
  static std::once_flag started;
  std::call_once(started, [] {
    const std::string changed = aneext_double::environment("ANEEXT_DOUBLE_ENCODING");
    if (!changed.empty()) aneext_double::change_encoding(changed);
    aneext_double::sweep_daemon_cache();
  });
}
