#include "core/files.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <filesystem>

#include "core/text.hpp"

namespace aneext {
namespace {

namespace fs = std::filesystem;

bool lies_under(const fs::path& path, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first ==
         folder.end();
}

// The hub's cache keeps content under "blobs", and links to it from models--*/snapshots/.
bool is_hub_blob(const fs::path& target, const fs::path& folder) {
  for (fs::path above = folder; above.has_relative_path(); above = above.parent_path()) {
    const fs::path repository = above.parent_path();
    if (above.filename() == "snapshots" && repository.filename().string().starts_with("models--")) {
      return lies_under(target, repository / "blobs") ||
             lies_under(target, repository.parent_path() / "blobs");
    }
  }
  return false;
}

bool write_whole(int file, const Bytes& piece) {
  constexpr std::size_t kMaxWrite = std::size_t{1} << 30;  // macOS refuses 2 GiB at once
  for (std::size_t done = 0; done < piece.size();) {
    const auto written =
        ::write(file, piece.data() + done, std::min(piece.size() - done, kMaxWrite));
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) done += static_cast<std::size_t>(written);
  }
  return true;
}

}  // namespace

std::string path_inside(const std::string& folder, std::string_view relative) {
  const fs::path named(relative);
  if (relative.find('\0') != std::string_view::npos || named.is_absolute() ||
      std::find(named.begin(), named.end(), "..") != named.end()) {
    fail("the path ", quote(relative), " leads out of the model's folder");
  }
  std::error_code error;
  const fs::path root = fs::canonical(folder, error);
  const fs::path target = error ? fs::path() : fs::canonical(root / named, error);
  if (error == std::errc::no_such_file_or_directory) {
    fail("the file ", quote(relative), " is missing from ", quote(folder));
  }
  if (error) fail("cannot open ", quote(relative), " in ", quote(folder), ": ", error.message());
  if (!lies_under(target, root) && !is_hub_blob(target, root)) {
    fail(quote(relative), " is a link that leads out of the model's folder; copy the file there");
  }
  return target.string();
}

void write_atomically(const std::string& path, std::span<const Bytes> pieces) {
  static std::atomic<unsigned> serial{0};
  std::error_code error;
  fs::create_directories(fs::path(path).parent_path(), error);
  if (error) fail<Error>("cannot create the folder of ", quote(path), ": ", error.message());

  const std::string temporary = cat(path, ".", ::getpid(), "-", serial++, ".tmp");
  const int file = ::open(temporary.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  int cause = file < 0 ? errno : 0;
  for (const Bytes& piece : pieces) {
    if (cause == 0 && !write_whole(file, piece)) cause = errno;
  }
  if (file >= 0 && ::close(file) != 0 && cause == 0) cause = errno;
  try {
    for (const Bytes& piece : pieces) piece.require_unchanged();
  } catch (const Error&) {
    ::unlink(temporary.c_str());
    throw;
  }
  if (cause == 0 && ::rename(temporary.c_str(), path.c_str()) != 0) cause = errno;
  if (cause != 0) {
    ::unlink(temporary.c_str());
    fail<Error>("cannot write ", quote(path), ": ", std::generic_category().message(cause));
  }
}

}  // namespace aneext
