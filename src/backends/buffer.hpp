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

/// Zeroed ordinary memory, aligned to 64 bytes. Throws `DeviceError` if there is not enough.
std::shared_ptr<Buffer> allocate_host(std::size_t bytes);

/// A tensor whose first element is at the start of `buffer`.
struct View {
  std::shared_ptr<Buffer> buffer;
  Layout layout;
};

}  // namespace aneext::backends
