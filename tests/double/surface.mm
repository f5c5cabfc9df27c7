// IOSurface, and the three functions of CoreFoundation that go with it.

#include "surface.hpp"

#include <cstring>
#include <mutex>
#include <new>
#include <unordered_set>

#include "control.h"
#include "knobs.hpp"
#include "objects.h"

@interface DoubleSurface : DoubleObject
@end
@implementation DoubleSurface
@end

namespace aneext_double {
namespace {

constexpr std::align_val_t kSurfaceAlignment{16384};
constexpr unsigned long kSurfaceType = 77;

thread_local int locks_of_this_thread = 0;

struct LiveSurfaces {
  std::mutex mutex;
  std::unordered_set<const void*> handles;
};

LiveSurfaces& live_surfaces() {
  static auto* live = new LiveSurfaces;
  return *live;
}

struct SurfacePayload final : Payload {
  SurfacePayload(std::byte* data, std::size_t size) : memory{data, size} { ++knobs().surfaces; }
  ~SurfacePayload() override {
    if (memory.locks != 0) violation("a surface was released while locked");
    ::operator delete(memory.data, kSurfaceAlignment);
    --knobs().surfaces;
    const std::lock_guard lock(live_surfaces().mutex);
    live_surfaces().handles.erase(handle);
  }

  SurfaceMemory memory;
  const void* handle = nullptr;
};

void* create_surface(std::size_t size, int fill) {
  void* data = ::operator new(size, kSurfaceAlignment, std::nothrow);
  if (data == nullptr) return nullptr;
  std::memset(data, fill, size);
  const id surface =
      create<SurfacePayload>([DoubleSurface class], static_cast<std::byte*>(data), size);
  content_of<SurfacePayload>(surface).handle = surface;
  const std::lock_guard lock(live_surfaces().mutex);
  live_surfaces().handles.insert(surface);
  return surface;
}

}  // namespace

bool SurfaceMemory::is_locked_by_this_thread() const {
  return locks > 0 && locks_of_this_thread > 0;
}

SurfaceMemory& memory_of(void* surface) {
  return content_of<SurfacePayload>(static_cast<id>(surface)).memory;
}

#pragma GCC visibility push(default)
extern "C" {

void* IOSurfaceCreate(void* properties) {
  const aneext::backends::ane::AutoreleasePool pool;
  const auto given = aneext::backends::ane::to_property(static_cast<id>(properties));
  const auto* size = given.find("IOSurfaceAllocSize");
  if (size == nullptr || size->number <= 0 || given.find("IOSurfaceWidth") == nullptr)
    return nullptr;
  // Nothing promises that a new surface is zeroed.
  return create_surface(static_cast<std::size_t>(size->number), 0x7e);
}

int IOSurfaceLock(void* surface, std::uint32_t, std::uint32_t*) {
  ++memory_of(surface).locks;
  ++locks_of_this_thread;
  knobs().surface_locks.fetch_add(1, std::memory_order_relaxed);
  return 0;
}

int IOSurfaceUnlock(void* surface, std::uint32_t, std::uint32_t*) {
  if (--memory_of(surface).locks < 0) violation("a surface was unlocked without being locked");
  --locks_of_this_thread;
  return 0;
}

void* IOSurfaceGetBaseAddress(void* surface) { return memory_of(surface).data; }
std::size_t IOSurfaceGetAllocSize(void* surface) { return memory_of(surface).size; }
unsigned long IOSurfaceGetTypeID() { return kSurfaceType; }

unsigned long CFGetTypeID(void* object) {
  const std::lock_guard lock(live_surfaces().mutex);
  return live_surfaces().handles.contains(object) ? kSurfaceType : 1;
}

void* CFRetain(void* object) { return [static_cast<id>(object) retain]; }
void CFRelease(void* object) { [static_cast<id>(object) release]; }

void* aneext_double_surface_create(size_t size) { return create_surface(size, 0); }
void* aneext_double_surface_address(void* surface) { return IOSurfaceGetBaseAddress(surface); }
void aneext_double_surface_release(void* surface) { CFRelease(surface); }
}
#pragma GCC visibility pop

}  // namespace aneext_double
