#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <utility>

#include "aneext/error.hpp"
#include "backends/buffer.hpp"
#include "core/text.hpp"

namespace aneext::backends {
namespace {

std::byte* zeroed_memory(std::size_t bytes) {
  void* data = nullptr;
  if (bytes >= kMappedBytes) {
    data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (data == MAP_FAILED) data = nullptr;
#ifdef MADV_HUGEPAGE
    constexpr std::size_t kHugePageBytes = std::size_t{2} << 20;
    if (data != nullptr && bytes >= kHugePageBytes) madvise(data, bytes, MADV_HUGEPAGE);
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

class BufferPart final : public Buffer {
 public:
  BufferPart(std::shared_ptr<Buffer> whole, std::size_t offset, std::size_t size)
      : Buffer(whole->data() + offset, size), whole_(std::move(whole)) {}

 private:
  std::shared_ptr<Buffer> whole_;
};

}  // namespace

std::shared_ptr<Buffer> part_of(std::shared_ptr<Buffer> whole, std::size_t offset,
                                std::size_t size) {
  return std::make_shared<BufferPart>(std::move(whole), offset, size);
}

std::shared_ptr<Buffer> allocate_host(std::size_t bytes) {
  return std::make_shared<HostBuffer>(bytes);
}

}  // namespace aneext::backends
