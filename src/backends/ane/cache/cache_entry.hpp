#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "aneext/error.hpp"
#include "core/file_lock.hpp"
#include "mil/model_files.hpp"

namespace aneext::backends::ane {

/// The lifetime of a note about a failure that may pass by itself.
inline constexpr std::chrono::hours kPassingTrouble{24};

/// The cache's folder cannot be written.
class CacheError : public Error {
 public:
  using Error::Error;
};

/// One program's place in the cache, safe from eviction while this object lives. Its destructor
/// removes an entry that never became complete. Failures throw `CacheError`.
class CacheEntry {
 public:
  CacheEntry(const std::string& root, std::string_view key);
  CacheEntry(const CacheEntry&) = delete;
  CacheEntry& operator=(const CacheEntry&) = delete;
  ~CacheEntry();

  /// Waits for any other thread or process that is building this entry.
  FileLock lock_for_building() const;

  const std::string& folder() const { return folder_; }
  std::string model_folder() const;

  /// Whether the model's folder holds these files, byte for byte.
  bool holds(const std::vector<mil::ModelFile>& files) const;
  void store(const std::vector<mil::ModelFile>& files) const;

  /// Empty if there is none, or if it is older than `lifetime`.
  std::string note(std::string_view name, std::optional<std::chrono::hours> lifetime = {}) const;

  /// Empty text removes it. A note only saves work, so failing to write one is no error.
  void set_note(std::string_view name, std::string_view text) const;

 private:
  std::string folder_;
  std::optional<FileLock> use_;
};

/// Creates `root` for this user alone, and refuses one that somebody else has put there.
void make_private_folder(const std::string& root);

}  // namespace aneext::backends::ane
