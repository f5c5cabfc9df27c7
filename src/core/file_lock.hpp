#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

namespace aneext {

/// An advisory lock between processes, and between threads. The system drops it if its holder dies.
class FileLock {
 public:
  enum class Mode : std::uint8_t { Shared, Exclusive, ExclusiveIfFree };

  /// Creates the file if need be, and waits for it. Empty if its folder is gone, if it was moved or
  /// removed meanwhile, or, for `ExclusiveIfFree`, if it is held. Throws `Error` otherwise.
  static std::optional<FileLock> take(const std::string& path, Mode mode);

  FileLock(FileLock&& other) noexcept
      : file_(std::exchange(other.file_, -1)), process_(other.process_) {}
  FileLock& operator=(FileLock&& other) noexcept;
  ~FileLock();

  /// False in a forked child, which shares the lock but must leave it to its parent.
  bool is_ours() const;

 private:
  explicit FileLock(int file);

  int file_;
  int process_;
};

}  // namespace aneext
