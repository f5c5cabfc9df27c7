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
constexpr const char* kStagedMarker = ".unfinished";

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

/// Relative to `folder`, which may be gone. Hidden ones, such as macOS's `._name`, are left out.
std::vector<fs::path> files_under(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (entry->path().filename().string().starts_with(".")) continue;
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

bool is_committed(const fs::path& folder) {
  std::error_code ignored;
  return fs::is_regular_file(folder / kManifestFile, ignored) &&
         fs::exists(folder / kStagingFolder / kManifestFile, ignored) &&
         Bytes::map_file((folder / kManifestFile).string()).text() ==
             unfinished_manifest().pieces[0].text();
}

void clear_staging(const fs::path& folder) {
  // Without its manifest, what is left can never be taken for a commit.
  fs::remove(folder / kStagingFolder / kManifestFile);
  fs::remove_all(folder / kStagingFolder);
}

ino_t number_of_file(int file) {
  struct stat status {};
  return file >= 0 && ::fstat(file, &status) == 0 ? status.st_ino : 0;
}

}  // namespace

FolderUpdate::FolderUpdate(const fs::path& folder) : folder_(folder) {
  fs::create_directories(folder);
  lock_ = wait_for_turn(folder);
  if (is_committed(folder)) move_into_place();
  clear_staging(folder);
}

FolderUpdate::~FolderUpdate() {
  try {
    if (!is_committed(folder_)) clear_staging(folder_);
    fs::remove(folder_ / kSaveLock);
  } catch (const std::exception&) {
    return;  // The next save clears them.
  }
}

fs::path FolderUpdate::stage(const std::vector<ModelFile>& files) const {
  fs::path staging = folder_ / kStagingFolder;
  write_file(staging.string(), {kStagedMarker, unfinished_manifest().pieces});
  flush_to_disk(staging / kStagedMarker);
  for (const ModelFile& file : files) {
    // Whatever can stand in the way of a move must show before the commit.
    const fs::path parent = fs::path(file.path).parent_path();
    fs::create_directories(folder_ / parent);
    path_inside(folder_.string(), parent.string());
    if (fs::is_directory(folder_ / file.path)) fail<Error>("its ", file.path, " is a folder");
    write_file(staging.string(), file);
    flush_to_disk(staging / file.path);
  }
  return staging;
}

void FolderUpdate::commit() const {
  fs::rename(folder_ / kStagingFolder / kStagedMarker, folder_ / kManifestFile);
  move_into_place();
}

void FolderUpdate::move_into_place() const {
  const fs::path staging = folder_ / kStagingFolder;
  for (const fs::path& file : files_under(staging)) {
    if (file == kManifestFile) continue;
    fs::create_directories((folder_ / file).parent_path());
    fs::rename(staging / file, folder_ / file);
  }
  fs::rename(staging / kManifestFile, folder_ / kManifestFile);
}

std::map<std::string, Bytes> committed_files(const fs::path& folder) {
  std::map<std::string, Bytes> files;
  if (!is_committed(folder)) return files;
  for (const fs::path& file : files_under(folder / kStagingFolder)) {
    const fs::path relative = kStagingFolder / file;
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
    : folder_(std::move(folder)),
      manifest_(::open((folder_ / kManifestFile).c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {}

FolderVersion::~FolderVersion() {
  if (manifest_ >= 0) ::close(manifest_);
}

bool FolderVersion::is_current() const {
  return number_of_file(FolderVersion(folder_).manifest_) == number_of_file(manifest_);
}

}  // namespace aneext::mil
