#include "backends/ane/cache/cache_entry.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <ctime>
#include <filesystem>
#include <thread>

#include "backends/ane/cache/cache_folder.hpp"
#include "core/files.hpp"
#include "core/host.hpp"
#include "core/text.hpp"

namespace aneext::backends::ane {
namespace {

namespace fs = std::filesystem;

template <class Action>
auto in_cache(const Action& action) {
  try {
    return action();
  } catch (const fs::filesystem_error& error) {
    fail<CacheError>("cannot write ", quote(error.path1().string()), ": ", error.code().message());
  } catch (const Error& error) {
    throw CacheError(error.what());
  }
}

bool file_holds(const std::string& path, const std::vector<Bytes>& pieces) {
  try {
    const Bytes content = Bytes::map_file(path);
    std::string_view rest = content.text();
    for (const Bytes& piece : pieces) {
      if (!rest.starts_with(piece.text())) return false;
      rest.remove_prefix(piece.size());
    }
    return rest.empty();
  } catch (const Error&) {
    return false;
  }
}

// The system's own stamps can be milliseconds apart, too coarse to order quick compiles.
void stamp_now(const std::string& path) {
  std::array<timespec, 2> times{};
  ::clock_gettime(CLOCK_REALTIME, times.data());
  times[1] = times[0];
  ::utimensat(AT_FDCWD, path.c_str(), times.data(), 0);
}

}  // namespace

CacheEntry::CacheEntry(const std::string& root, std::string_view key)
    : folder_(entry_folder(root, key)) {
  constexpr int kTries = 100;
  const std::string lock = cat(folder_, "/", kUseLock);
  in_cache([&] {
    // Another process can evict the entry between these two steps.
    for (int tries = 0; !use_; ++tries) {
      std::error_code error;
      if (fs::is_regular_file(folder_, error)) fs::remove(folder_, error);
      fs::create_directories(folder_, error);
      if (tries == kTries) {
        fail<Error>("cannot create ", quote(folder_), ": ", error.message());
      }
      use_ = FileLock::take(lock, FileLock::Mode::Shared);
    }
  });
  stamp_now(lock);
}

CacheEntry::~CacheEntry() {
  const bool ours = use_ && use_->is_ours();
  use_.reset();
  if (ours && !is_complete(folder_)) remove_entry(folder_);
}

FileLock CacheEntry::lock_for_building() const {
  const std::string path = cat(folder_, "/", kBuildLock);
  // By polling, so that Ctrl-C works while another process compiles.
  while (true) {
    auto lock = in_cache([&] { return FileLock::take(path, FileLock::Mode::ExclusiveIfFree); });
    if (lock) return std::move(*lock);
    if (::access(path.c_str(), F_OK) != 0) fail<CacheError>(quote(folder_), " was deleted");
    check_interrupt();
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

std::string CacheEntry::model_folder() const { return cat(folder_, "/spelling-0"); }

bool CacheEntry::holds(const std::vector<mil::ModelFile>& files) const {
  return std::ranges::all_of(files, [&](const mil::ModelFile& file) {
    return file_holds(cat(model_folder(), "/", file.path), file.pieces);
  });
}

void CacheEntry::store(const std::vector<mil::ModelFile>& files) const {
  in_cache([&] {
    fs::remove_all(model_folder());
    for (const mil::ModelFile& file : files) mil::write_file(model_folder(), file);
  });
}

std::string CacheEntry::note(std::string_view name,
                             std::optional<std::chrono::hours> lifetime) const {
  const std::string path = cat(folder_, "/", name);
  std::error_code error;
  const auto written = fs::last_write_time(path, error);
  if (error || (lifetime && fs::file_time_type::clock::now() - written > *lifetime)) return {};
  try {
    return std::string(Bytes::map_file(path).text());
  } catch (const Error&) {
    return {};
  }
}

void CacheEntry::set_note(std::string_view name, std::string_view text) const {
  const std::string path = cat(folder_, "/", name);
  std::error_code ignored;
  fs::remove_all(path, ignored);
  if (text.empty()) return;
  try {
    const Bytes content = Bytes::copy_of(text);
    write_atomically(path, {&content, 1});
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
  }
}

void make_private_folder(const std::string& root) {
  if (::mkdir(root.c_str(), 0700) != 0 && errno != EEXIST) {
    fail<CacheError>("cannot create ", quote(root), ": ", std::generic_category().message(errno));
  }
  struct stat status = {};
  if (::lstat(root.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) ||
      status.st_uid != ::geteuid()) {
    fail<CacheError>(quote(root), " is not a folder of this user's");
  }
}

}  // namespace aneext::backends::ane
