#include "backends/ane/cache/cache_folder.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <map>
#include <mutex>

#include "backends/ane/cache/settings.hpp"
#include "core/file_lock.hpp"
#include "core/text.hpp"

namespace aneext::backends::ane {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kRemovedSuffix = ".removed";

bool has_note(const std::string& folder, std::string_view note) {
  return ::access(cat(folder, "/", note).c_str(), F_OK) == 0;
}

// The root can be any folder of the user's, so only names that we would make count as ours.
bool is_entry_name(std::string_view name) {
  if (name.ends_with(kRemovedSuffix)) name.remove_suffix(kRemovedSuffix.size());
  return name.size() == 32 && name.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string state_of(const std::string& folder) {
  if (!is_complete(folder)) return "incomplete";
  if (has_note(folder, kRefusedNote)) return "refused";
  if (has_note(folder, kWeightsNote)) return "weights";
  return has_note(folder, kVerifiedNote) ? "verified" : "loaded";
}

std::int64_t last_use_of(const std::string& folder) {
  struct stat status = {};
  if (::stat(cat(folder, "/", kUseLock).c_str(), &status) != 0) return 0;
#ifdef __APPLE__
  const timespec time = status.st_mtimespec;
#else
  const timespec time = status.st_mtim;
#endif
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

std::optional<FileLock> lock_if_unused(const std::string& folder) {
  return FileLock::take(cat(folder, "/", kUseLock), FileLock::Mode::ExclusiveIfFree);
}

}  // namespace

std::string entry_folder(const std::string& root, std::string_view key) {
  return cat(root, "/programs/", key);
}

bool is_complete(const std::string& folder) {
  return !folder.ends_with(kRemovedSuffix) &&
         (has_note(folder, kLoadedNote) || has_note(folder, kRefusedNote) ||
          has_note(folder, kWeightsNote));
}

std::uint64_t folder_bytes(const std::string& folder) {
  std::uint64_t bytes = 0;
  std::error_code error;
  for (fs::recursive_directory_iterator file(folder, error), end; !error && file != end;
       file.increment(error)) {
    std::error_code not_a_file;
    const std::uintmax_t size = file->file_size(not_a_file);
    if (!not_a_file) bytes += size;
  }
  return bytes;
}

std::vector<CachedProgram> list_cache(const std::string& root) {
  std::vector<CachedProgram> programs;
  std::error_code error;
  for (fs::directory_iterator entry(entry_folder(root, ""), error), end; !error && entry != end;
       entry.increment(error)) {
    std::error_code gone;
    if (!is_entry_name(entry->path().filename().string()) ||
        !fs::is_directory(entry->symlink_status(gone))) {
      continue;
    }
    const std::string folder = entry->path().string();
    programs.push_back({folder, state_of(folder), folder_bytes(folder), last_use_of(folder)});
  }
  std::ranges::sort(programs, {}, &CachedProgram::last_used);
  return programs;
}

bool is_in_use(const std::string& folder) {
  try {
    return has_note(folder, kUseLock) && !lock_if_unused(folder);
  } catch (const Error&) {
    return false;
  }
}

bool remove_entry(const std::string& folder) noexcept {
  try {
    const auto lock = lock_if_unused(folder);
    if (!lock) return false;
    // It leaves its place in one step, so that nobody can open it half removed.
    const std::string removed =
        folder.ends_with(kRemovedSuffix) ? folder : cat(folder, kRemovedSuffix);
    if (removed != folder) {
      fs::remove_all(removed);
      fs::rename(folder, removed);
    }
    fs::remove_all(removed);
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

std::uint64_t trim_cache(const std::string& root, std::uint64_t limit) {
  std::vector<CachedProgram> programs = list_cache(root);
  std::erase_if(programs, [](const CachedProgram& program) {
    return !is_complete(program.folder) && remove_entry(program.folder);
  });
  std::uint64_t bytes = 0;
  for (const CachedProgram& program : programs) bytes += program.bytes;
  for (const CachedProgram& program : programs) {
    if (bytes > limit && remove_entry(program.folder)) bytes -= program.bytes;
  }
  return bytes;
}

void note_growth(const std::string& root, std::uint64_t bytes) {
  struct Estimate {
    std::uint64_t bytes = 0;
    std::chrono::steady_clock::time_point valid_until = {};
  };
  struct Estimates {
    std::mutex mutex;
    std::map<std::string, Estimate> by_root;
  };
  // Walking the whole cache after every compile would make many small compiles quadratic.
  static auto* estimates = new Estimates;
  const std::uint64_t limit = cache_limit();
  const auto now = std::chrono::steady_clock::now();
  const std::lock_guard lock(estimates->mutex);
  Estimate& estimate = estimates->by_root[root];
  estimate.bytes += bytes;
  if (estimate.bytes > limit || now >= estimate.valid_until) {
    estimate = {trim_cache(root, limit), now + std::chrono::seconds(10)};
  }
}

}  // namespace aneext::backends::ane
