#pragma once

#include <cstddef>
#include <memory>

#include "backends/layout.hpp"

namespace aneext::backends {

/// Memory that the CPU can address, at one address for as long as the buffer lives.
class Buffer {
 public:
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  virtual ~Buffer() = default;

  std::byte* data() const { return data_; }
  std::size_t size() const { return size_; }

  /// The `IOSurfaceRef` behind the memory, or null for ordinary memory.
  virtual void* surface() const { return nullptr; }

 protected:
  Buffer(std::byte* data, std::size_t size) : data_(data), size_(size) {}

 private:
  std::byte* data_;
  std::size_t size_;
};

/// From this size on, memory comes straight from the system: it is already zero, costs nothing
/// until it is touched, and goes back when it is freed.
inline constexpr std::size_t kMappedBytes = std::size_t{64} << 10;

/// Zeroed ordinary memory, aligned to 64 bytes. Throws `DeviceError` if there is not enough.
std::shared_ptr<Buffer> allocate_host(std::size_t bytes);

/// `size` bytes of `whole`, from `offset` on.
std::shared_ptr<Buffer> part_of(std::shared_ptr<Buffer> whole, std::size_t offset,
                                std::size_t size);

/// A tensor whose first element is at the start of `buffer`.
struct View {
  std::shared_ptr<Buffer> buffer;
  Layout layout;
};

}  // namespace aneext::backends
