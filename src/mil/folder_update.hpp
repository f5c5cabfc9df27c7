#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/file_lock.hpp"
#include "mil/model_files.hpp"

// A rename replaces one file, and a saved program has several. So they are written to a hidden
// folder, and committed by replacing the manifest with one that says `unfinished`. They are then
// moved into place, the real manifest last. Until then a hidden file stands for the one outside, so
// a kill leaves the old program or the new one.
namespace aneext::mil {

/// One save to a folder. Saves take turns, where the file system has locks.
class FolderUpdate {
 public:
  /// Also finishes a save that was killed. Throws `std::exception`, as the rest does.
  explicit FolderUpdate(const std::filesystem::path& folder);
  FolderUpdate(const FolderUpdate&) = delete;
  FolderUpdate& operator=(const FolderUpdate&) = delete;
  ~FolderUpdate();

  /// Writes the files, of which the last is the manifest, where no reader looks. Returns that
  /// folder.
  std::filesystem::path stage(const std::vector<ModelFile>& files) const;
  void commit() const;

 private:
  void move_into_place() const;

  std::filesystem::path folder_;
  std::optional<FileLock> lock_;
};

/// The files that a save has committed and not yet moved into `folder`, by their paths in it.
std::map<std::string, Bytes> committed_files(const std::filesystem::path& folder);

/// Tells a reader whether a save was committed while it read.
class FolderVersion {
 public:
  explicit FolderVersion(std::filesystem::path folder);
  FolderVersion(const FolderVersion&) = delete;
  FolderVersion& operator=(const FolderVersion&) = delete;
  ~FolderVersion();

  bool is_current() const;

 private:
  std::filesystem::path folder_;
  int manifest_;  ///< Open, so that no other file can be given its number. Negative if none.
};

}  // namespace aneext::mil
