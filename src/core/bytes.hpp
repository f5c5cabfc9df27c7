#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace aneext {

class MappedFile;

/// Immutable bytes with shared ownership: a mapped file, a caller's buffer or our own allocation.
/// Copies and slices share the memory, which may have any alignment.
class Bytes {
 public:
  Bytes() = default;
  Bytes(const void* data, std::size_t size, std::shared_ptr<const void> owner)
      : data_(static_cast<const std::byte*>(data)), size_(size), owner_(std::move(owner)) {}

  template <class T>
  static Bytes adopt(std::vector<T> items) {
    auto owner = std::make_shared<const std::vector<T>>(std::move(items));
    return {owner->data(), owner->size() * sizeof(T), owner};
  }
  static Bytes copy_of(std::string_view text);

  /// A regular file's content: a copy if it is small, and otherwise a `MappedFile`. Throws
  /// `CompileError`, naming the path and the cause.
  static Bytes map_file(const std::string& path);

  const std::byte* data() const { return data_; }
  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  std::string_view text() const { return {reinterpret_cast<const char*>(data_), size_}; }

  /// Throws `CompileError` if the range passes the end.
  Bytes slice(std::size_t offset, std::size_t size) const;

  /// The file that these are mapped from, or null.
  const MappedFile* file() const { return file_; }
  /// Throws `CompileError` if that file has changed. Call it after reading.
  void require_unchanged() const;

  /// Lets the system drop a mapped file's pages from memory; they come back when next read. Call
  /// it after packing weights. It does nothing to other bytes.
  void release_pages() const;

 private:
  friend class MappedFile;

  const std::byte* data_ = nullptr;
  std::size_t size_ = 0;
  std::shared_ptr<const void> owner_;
  const MappedFile* file_ = nullptr;  ///< If set, it is `owner_`.
};

}  // namespace aneext
