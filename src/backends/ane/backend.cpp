#include "backends/ane/backend.hpp"

#include <memory>
#include <utility>

#include "backends/ane/inquiry.hpp"
#include "core/text.hpp"
#include "core/warning.hpp"

namespace aneext::backends::ane {
namespace {

Loaded load_recipe(const Recipe& recipe, const LoadOptions& options) {
  if (options.cache) {
    try {
      return load_or_inquire(std::make_unique<Build>(recipe, true), options.verify);
    } catch (const CacheError& error) {
      warn(cat("the compile cache is not usable, so the next process will compile again (",
               error.what(), "); ANEEXT_CACHE_DIR moves it"));
    }
  }
  try {
    return load_or_inquire(std::make_unique<Build>(recipe, false), options.verify);
  } catch (const CacheError& error) {
    fail<DeviceError>("Apple's compiler reads its input from disk, and ", error.what());
  }
}

class EngineBackend final : public Backend {
 public:
  Device device() const override { return Device::Ane; }

  BackendInfo describe() const override {
    const EngineStatus& engine = status();
    return {{Device::Ane, engine.available, engine.simulated, engine.name, engine.reason},
            engine.chip};
  }

  void require_available() const override { require_engine(); }
  std::shared_ptr<Buffer> allocate(std::size_t size) const override {
    return allocate_surface(size);
  }
  std::shared_ptr<Buffer> import_buffer(void* surface, std::size_t size) const override {
    return wrap_surface(surface, size);
  }
  std::shared_ptr<Fence> import_fence(void* event) const override {
    return wrap_shared_event(event);
  }
  bool takes_fences() const override { return status().events; }
  std::shared_ptr<Fence> make_fence() const override { return make_shared_event(); }

  Loaded load(mil::Function function, const LoadOptions& options) const override {
    require_engine();
    return load_recipe(options.verbatim ? verbatim_recipe(*options.verbatim) : recipe_for(function),
                       options);
  }
};

}  // namespace

const Backend& backend() {
  static constexpr EngineBackend instance;
  return instance;
}

const char* version() { return ANEEXT_VERSION; }

}  // namespace aneext::backends::ane
