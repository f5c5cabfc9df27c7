#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <string>

#include <vector>

#include "core/bytes.hpp"

namespace aneext {

struct FaultRegion;

/// A large file, mapped read-only. Whoever writes to the file changes the mapping too, so what was
/// read from it can be trusted only after `require_unchanged`. Deleting it, or renaming another
/// over it, changes nothing. Safe from many threads.
class MappedFile : public std::enable_shared_from_this<MappedFile> {
 public:
  /// See `Bytes::map_file`.
  static Bytes read(const std::string& path);

  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  /// Throws `CompileError`, and from then on always, if the file may have changed. One system call.
  void require_unchanged() const;

 private:
  class Descriptor;
  struct Status;

  MappedFile(std::string path, Descriptor& file, const Status& status);
  bool has_changed() const;
  std::string sample() const;

  std::string path_;
  std::size_t size_;
  std::int64_t modified_;
  void* address_;
  int file_ = -1;
  FaultRegion* region_ = nullptr;
  std::string sample_;
  mutable std::atomic<bool> is_spoilt_ = false;
  mutable std::atomic<std::int64_t> touched_;  ///< Its ctime when `sample_` was last compared.
};

/// The mapped files that some work reads.
class MappedFiles {
 public:
  /// Does nothing if `bytes` are not a mapped file's.
  void add(const Bytes& bytes);

  void require_unchanged() const {
    for (const auto& file : files_) file->require_unchanged();
  }

  /// What `work` gives, if the files stayed as they were. If not, that error replaces any other.
  template <class Work>
  auto read(const Work& work) const {
    require_unchanged();
    auto result = [&] {
      try {
        return work();
      } catch (const std::exception&) {
        require_unchanged();
        throw;
      }
    }();
    require_unchanged();
    return result;
  }

 private:
  std::vector<std::shared_ptr<const MappedFile>> files_;
};

}  // namespace aneext
