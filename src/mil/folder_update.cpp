#include "mil/folder_update.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <utility>

#include "core/files.hpp"
#include "core/text.hpp"
#include "mil/manifest.hpp"

namespace aneext::mil {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSaveLock = ".aneext-saving.lock";
constexpr const char* kStagingFolder = ".aneext-saving";
constexpr const char* kCommittedFolder = ".aneext-saved";

std::optional<FileLock> wait_for_turn(const fs::path& folder) {
  constexpr int kMaxWaits = 100'000;  // Ends the loop where no file can be made.
  std::optional<FileLock> lock;
  try {
    // The holder removes the file, so a wait can end with nothing.
    for (int wait = 0; !lock && wait < kMaxWaits; ++wait)
      lock = FileLock::take((folder / kSaveLock).string(), FileLock::Mode::Exclusive);
  } catch (const Error&) {
    return {};  // If the folder cannot be written, the save says so.
  }
  return lock;
}

/// Relative to `folder`. A folder that is gone has none.
std::vector<fs::path> files_under(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    std::error_code gone;
    if (fs::is_directory(entry->symlink_status(gone))) {
      for (const fs::path& file : files_under(entry->path()))
        files.push_back(entry->path().filename() / file);
    } else {
      files.push_back(entry->path().filename());
    }
  }
  return files;
}

// Otherwise a power cut could leave the rename on the disk, and not the data.
void flush_to_disk(const fs::path& path) {
  const int file = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return;
  ::fsync(file);
  ::close(file);
}

int open_latest_manifest(const fs::path& folder) {
  constexpr int kFlags = O_RDONLY | O_CLOEXEC | O_NONBLOCK;
  const int committed = ::open((folder / kCommittedFolder / kManifestFile).c_str(), kFlags);
  return committed >= 0 ? committed : ::open((folder / kManifestFile).c_str(), kFlags);
}

ino_t number_of_file(int file) {
  struct stat status {};
  return file >= 0 && ::fstat(file, &status) == 0 ? status.st_ino : 0;
}

}  // namespace

FolderUpdate::FolderUpdate(const fs::path& folder) : folder_(folder) {
  fs::create_directories(folder);
  lock_ = wait_for_turn(folder);
  fs::remove_all(folder / kStagingFolder);
  move_into_place();
}

FolderUpdate::~FolderUpdate() {
  std::error_code ignored;
  fs::remove_all(folder_ / kStagingFolder, ignored);
  fs::remove(folder_ / kSaveLock, ignored);
}

fs::path FolderUpdate::stage(const std::vector<ModelFile>& files) const {
  fs::path staging = folder_ / kStagingFolder;
  for (const ModelFile& file : files) {
    write_file(staging.string(), file);
    flush_to_disk(staging / file.path);
    // Whatever can stand in the way of a move must show before the commit.
    fs::create_directories((folder_ / file.path).parent_path());
    if (fs::is_directory(folder_ / file.path)) fail<Error>("its ", file.path, " is a folder");
  }
  return staging;
}

void FolderUpdate::commit() const {
  fs::rename(folder_ / kStagingFolder, folder_ / kCommittedFolder);
  move_into_place();
}

void FolderUpdate::move_into_place() const {
  const fs::path committed = folder_ / kCommittedFolder;
  // The manifest moves last, so without it there is nothing left to move.
  if (fs::exists(committed / kManifestFile)) {
    // Earlier releases, and copies made without the hidden folder, must refuse a mixture.
    const fs::path staging = folder_ / kStagingFolder;
    write_file(staging.string(), unfinished_manifest());
    fs::rename(staging / kManifestFile, folder_ / kManifestFile);
    for (const fs::path& file : files_under(committed)) {
      if (file == kManifestFile) continue;
      fs::create_directories((folder_ / file).parent_path());
      fs::rename(committed / file, folder_ / file);
    }
    fs::rename(committed / kManifestFile, folder_ / kManifestFile);
  }
  fs::remove_all(committed);
}

std::map<std::string, Bytes> committed_files(const fs::path& folder) {
  std::map<std::string, Bytes> files;
  for (const fs::path& file : files_under(folder / kCommittedFolder)) {
    const fs::path relative = kCommittedFolder / file;
    try {
      files[file.string()] = Bytes::map_file(path_inside(folder.string(), relative.string()));
    } catch (const Error&) {
      std::error_code ignored;
      if (fs::exists(folder / relative, ignored)) throw;  // Or else it has just been moved.
    }
  }
  return files;
}

FolderVersion::FolderVersion(fs::path folder)
    : folder_(std::move(folder)), manifest_(open_latest_manifest(folder_)) {}

FolderVersion::~FolderVersion() {
  if (manifest_ >= 0) ::close(manifest_);
}

bool FolderVersion::is_current() const {
  return number_of_file(FolderVersion(folder_).manifest_) == number_of_file(manifest_);
}

}  // namespace aneext::mil
