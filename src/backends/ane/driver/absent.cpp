// The whole backend, in a build that cannot have an engine.

#include "aneext/error.hpp"
#include "backends/ane/driver/driver.hpp"
#include "core/text.hpp"

namespace aneext::backends::ane {
namespace {

[[noreturn]] void fail_without_engine() {
  fail<DeviceError>("the Neural Engine is not available: ", status().reason);
}

}  // namespace

const EngineStatus& status() {
  static const auto* absent =
      new EngineStatus{.reason = "it needs macOS on Apple silicon, and this is another system"};
  return *absent;
}

void require_engine() { fail_without_engine(); }
std::shared_ptr<Buffer> allocate_surface(std::size_t) { fail_without_engine(); }
std::shared_ptr<Buffer> wrap_surface(void*, std::size_t) { fail_without_engine(); }
std::shared_ptr<Fence> wrap_shared_event(void*) { fail_without_engine(); }
std::shared_ptr<Fence> make_shared_event() { return nullptr; }
bool has_route(Route) { return false; }
Cause cause_of(const DeviceError&) { return Cause::Machine; }
Loaded load(const ModelSource&) { fail_without_engine(); }
std::vector<SelectorCheck> selector_checks() { return {}; }
std::vector<ClassListing> framework_classes() { return {}; }

}  // namespace aneext::backends::ane
