#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "aneext/error.hpp"
#include "backends/buffer.hpp"
#include "core/text.hpp"

namespace aneext::backends {
namespace {

// From this size on, memory comes straight from the system: it is already zero, costs nothing
// until it is touched, and goes back when it is freed.
constexpr std::size_t kMappedBytes = std::size_t{256} << 10;

std::byte* zeroed_memory(std::size_t bytes) {
  void* data = nullptr;
  if (bytes >= kMappedBytes) {
    data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (data == MAP_FAILED) data = nullptr;
#ifdef MADV_HUGEPAGE
    if (data != nullptr) madvise(data, bytes, MADV_HUGEPAGE);
#endif
  } else if (posix_memalign(&data, 64, bytes == 0 ? 1 : bytes) == 0) {
    std::memset(data, 0, bytes);
  }
  if (data == nullptr) fail<DeviceError>("out of memory: cannot allocate ", bytes, " bytes");
  return static_cast<std::byte*>(data);
}

class HostBuffer final : public Buffer {
 public:
  explicit HostBuffer(std::size_t bytes) : Buffer(zeroed_memory(bytes), bytes) {}

  ~HostBuffer() override {
    if (size() >= kMappedBytes) {
      munmap(data(), size());
    } else {
      std::free(data());
    }
  }
};

}  // namespace

std::shared_ptr<Buffer> allocate_host(std::size_t bytes) {
  return std::make_shared<HostBuffer>(bytes);
}

}  // namespace aneext::backends
