#include "core/file_lock.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "core/text.hpp"

namespace aneext {

FileLock::FileLock(int file) : file_(file), process_(::getpid()) {}

std::optional<FileLock> FileLock::take(const std::string& path, Mode mode) {
  const auto fail_to_lock = [&](int cause) {
    fail<Error>("cannot lock ", quote(path), ": ", std::generic_category().message(cause));
  };
  const int file = ::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
  if (file < 0 && errno == ENOENT) return std::nullopt;
  if (file < 0) fail_to_lock(errno);

  FileLock lock(file);
  const int operation =
      mode == Mode::Shared ? LOCK_SH : LOCK_EX | (mode == Mode::ExclusiveIfFree ? LOCK_NB : 0);
  while (::flock(file, operation) != 0) {
    if (errno == EWOULDBLOCK) return std::nullopt;
    if (errno != EINTR) fail_to_lock(errno);
  }
  struct stat held = {};
  struct stat named = {};
  if (::fstat(file, &held) != 0 || ::stat(path.c_str(), &named) != 0 ||
      held.st_ino != named.st_ino) {
    return std::nullopt;
  }
  return lock;
}

FileLock& FileLock::operator=(FileLock&& other) noexcept {
  std::swap(file_, other.file_);
  std::swap(process_, other.process_);
  return *this;
}

FileLock::~FileLock() {
  if (file_ < 0) return;
  // Closing is not enough while a forked child has a copy of the descriptor.
  if (is_ours()) ::flock(file_, LOCK_UN);
  ::close(file_);
}

bool FileLock::is_ours() const { return process_ == ::getpid(); }

}  // namespace aneext
