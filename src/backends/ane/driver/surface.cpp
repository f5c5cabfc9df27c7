#include "backends/ane/driver/surface.hpp"

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "backends/ane/driver/driver.hpp"
#include "backends/ane/driver/object.hpp"
#include "backends/ane/driver/system.hpp"
#include "core/limits.hpp"
#include "core/shape.hpp"
#include "core/text.hpp"

namespace aneext::backends::ane {
namespace {

constexpr std::int64_t kPageBytes = 16384;
constexpr std::uint32_t kLockToWrite = 0;
constexpr std::uint32_t kLockToRead = 1;

struct SurfaceFunctions {
  template <class Function>
  static Function* find(const char* name) {
    return find_function<Function>(Library::IOSurface, name);
  }
  using Lock = int(void*, std::uint32_t, std::uint32_t*);

  void* (*create)(void*) = find<void*(void*)>("IOSurfaceCreate");
  void* (*address)(void*) = find<void*(void*)>("IOSurfaceGetBaseAddress");
  std::size_t (*size)(void*) = find<std::size_t(void*)>("IOSurfaceGetAllocSize");
  Lock* lock = find<Lock>("IOSurfaceLock");
  Lock* unlock = find<Lock>("IOSurfaceUnlock");
  unsigned long (*surface_type)() = find<unsigned long()>("IOSurfaceGetTypeID");
  unsigned long (*type_of)(void*) = find<unsigned long(void*)>("CFGetTypeID");
  void* (*retain)(void*) = find<void*(void*)>("CFRetain");
  void (*release)(void*) = find<void(void*)>("CFRelease");
};

const SurfaceFunctions& surfaces() {
  static const SurfaceFunctions functions;
  return functions;
}

void lock_briefly(void* surface, std::uint32_t options) {
  if (surfaces().lock(surface, options, nullptr) == 0) surfaces().unlock(surface, options, nullptr);
}

class Surface final : public Buffer {
 public:
  /// Takes over one reference.
  explicit Surface(void* surface)
      : Buffer(mapped_address(surface), surfaces().size(surface)), surface_(surface) {}
  ~Surface() override {
    if (!is_forked_child()) surfaces().release(surface_);
  }

  void* surface() const override { return surface_; }

 private:
  static std::byte* mapped_address(void* surface) {
    lock_briefly(surface, kLockToRead);
    return static_cast<std::byte*>(surfaces().address(surface));
  }

  void* surface_;
};

}  // namespace

void open_surfaces() { surfaces(); }
void hand_to_engine(void* surface) noexcept { lock_briefly(surface, kLockToWrite); }
void hand_to_cpu(void* surface) noexcept { lock_briefly(surface, kLockToRead); }

std::shared_ptr<Buffer> allocate_surface(std::size_t size) {
  require_engine();
  if (size > static_cast<std::size_t>(limits::kTensorBytes)) {
    fail<DeviceError>("a surface of ", size, " bytes is past the limit for a tensor");
  }
  const auto bytes =
      round_up(std::max<std::int64_t>(static_cast<std::int64_t>(size), 1), kPageBytes);
  const Object properties = make_number_dictionary({{"IOSurfaceWidth", bytes},
                                                    {"IOSurfaceBytesPerRow", bytes},
                                                    {"IOSurfaceAllocSize", bytes},
                                                    {"IOSurfaceHeight", 1},
                                                    {"IOSurfaceBytesPerElement", 1},
                                                    {"IOSurfacePixelFormat", 0}});
  void* created = surfaces().create(properties.get());
  if (created == nullptr) fail<DeviceError>("the system refused a surface of ", bytes, " bytes");
  auto surface = std::make_shared<Surface>(created);
  if (surface->data() == nullptr || surface->size() < size) {
    fail<DeviceError>("the system could not map a surface of ", bytes, " bytes");
  }
  std::memset(surface->data(), 0, surface->size());
  hand_to_engine(created);
  return surface;
}

std::shared_ptr<Buffer> wrap_surface(void* surface, std::size_t size) {
  require_engine();
  if (!could_be_object(surface) || surfaces().type_of(surface) != surfaces().surface_type()) {
    fail<InputError>("the handle is not an IOSurfaceRef");
  }
  auto wrapped = std::make_shared<Surface>(surfaces().retain(surface));
  if (wrapped->data() == nullptr) fail<InputError>("the CPU has no access to the surface");
  if (wrapped->size() < size) {
    fail<InputError>("the surface has ", wrapped->size(), " bytes, but the tensor needs ", size);
  }
  return wrapped;
}

}  // namespace aneext::backends::ane
