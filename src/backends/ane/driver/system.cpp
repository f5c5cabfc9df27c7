#include "backends/ane/driver/system.hpp"

#include <dlfcn.h>
#include <pthread.h>
#ifdef __APPLE__
#include <sys/sysctl.h>
#endif

#include <array>
#include <atomic>
#include <cstdlib>

#include "core/text.hpp"

namespace aneext::backends::ane {
namespace {

std::atomic<bool> forked{false};

const char* double_path() {
#ifdef ANEEXT_DOUBLE
  const char* path = std::getenv("ANEEXT_DOUBLE");
  if (path != nullptr && *path != '\0') return path;
#endif
  return nullptr;
}

const char* library_path([[maybe_unused]] Library library) {
  if (is_simulated()) return double_path();
#if defined(__APPLE__) && defined(__aarch64__)
  // They live in the shared cache, so the files themselves do not exist.
  constexpr std::array kPaths{
      "/System/Library/PrivateFrameworks/AppleNeuralEngine.framework/AppleNeuralEngine",
      "/System/Library/Frameworks/IOSurface.framework/IOSurface",
      "/System/Library/Frameworks/Metal.framework/Metal"};
  return kPaths[static_cast<std::size_t>(library)];
#elif defined(__APPLE__)
  fail<DeviceError>("it needs an arm64 process on Apple silicon, and this is an Intel one");
#else
  fail<DeviceError>("it needs macOS on Apple silicon, and this is another system");
#endif
}

}  // namespace

void* open_library(Library library) {
  void* handle = ::dlopen(library_path(library), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) fail<DeviceError>("a framework does not load: ", ::dlerror());
  [[maybe_unused]] static const int watching =
      ::pthread_atfork(nullptr, nullptr, [] { forked.store(true, std::memory_order_relaxed); });
#ifdef ANEEXT_DOUBLE
  if (library == Library::NeuralEngine && is_simulated()) {
    void* start = ::dlsym(handle, "aneext_double_start");
    if (start == nullptr) fail<DeviceError>("ANEEXT_DOUBLE does not name the test double");
    reinterpret_cast<void (*)()>(start)();
  }
#endif
  return handle;
}

void* find_symbol(Library library, const char* name) {
  void* symbol = ::dlsym(open_library(library), name);
  if (symbol == nullptr) fail<DeviceError>("the system has no function ", name);
  return symbol;
}

bool is_simulated() { return double_path() != nullptr; }

std::string system_string([[maybe_unused]] const char* name) {
#ifdef __APPLE__
  std::array<char, 256> text{};
  std::size_t size = text.size() - 1;
  if (::sysctlbyname(name, text.data(), &size, nullptr, 0) == 0) return text.data();
#endif
  return {};
}

bool is_forked_child() { return forked.load(std::memory_order_relaxed); }

}  // namespace aneext::backends::ane
