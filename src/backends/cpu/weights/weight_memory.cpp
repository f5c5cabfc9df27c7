#include "backends/cpu/weights/weight_memory.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <new>

namespace aneext::backends::cpu {
namespace {

constexpr std::size_t kLine = 64;
constexpr std::size_t kHugePage = std::size_t{2} << 20;
constexpr std::size_t kSlabBytes = std::size_t{64} << 20;
constexpr std::size_t kMinSlabPiece = std::size_t{32} << 10;

std::size_t gap_to_multiple(const std::byte* address, std::size_t step) {
  return (step - reinterpret_cast<std::uintptr_t>(address) % step) % step;
}

/// A mapping that is handed out once, from front to back. Pages cost nothing until they are used.
class Slab {
 public:
  explicit Slab(std::size_t bytes) : size_(bytes + kHugePage) {
    void* mapped = mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (mapped == MAP_FAILED) throw std::bad_alloc();
    base_ = static_cast<std::byte*>(mapped);
    used_ = gap_to_multiple(base_, kHugePage);
#if defined(MADV_HUGEPAGE)
    madvise(base_, size_, MADV_HUGEPAGE);
#endif
  }
  Slab(const Slab&) = delete;
  Slab& operator=(const Slab&) = delete;
  ~Slab() { munmap(base_, size_); }

  /// Null if there is no room.
  std::byte* take(std::size_t bytes) {
    if (bytes > size_ - used_) return nullptr;
    used_ += bytes;
    return base_ + used_ - bytes;
  }

  /// Gives back the pages that lie wholly in a piece, since other pieces may outlive it by far.
  static void release(std::byte* piece, std::size_t bytes) {
    const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
    const std::size_t skipped = std::min(bytes, gap_to_multiple(piece, page));
    madvise(piece + skipped, (bytes - skipped) / page * page, MADV_DONTNEED);
  }

 private:
  std::byte* base_ = nullptr;
  std::size_t size_;
  std::size_t used_ = 0;
};

}  // namespace

std::shared_ptr<std::byte> allocate_weights(std::size_t bytes) {
  bytes = (bytes / kLine + 1) * kLine;
  if (bytes < kMinSlabPiece) {
    void* memory = std::memset(operator new(bytes, std::align_val_t{kLine}), 0, bytes);
    return {static_cast<std::byte*>(memory),
            [](std::byte* piece) { operator delete(piece, std::align_val_t{kLine}); }};
  }
  thread_local std::weak_ptr<Slab> current;
  std::shared_ptr<Slab> slab = current.lock();
  std::byte* memory = slab ? slab->take(bytes) : nullptr;
  if (memory == nullptr) {
    current = slab = std::make_shared<Slab>(std::max(bytes, kSlabBytes));
    memory = slab->take(bytes);
  }
  return {memory, [slab, bytes](std::byte* piece) { Slab::release(piece, bytes); }};
}

}  // namespace aneext::backends::cpu
