#include "core/bytes.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <system_error>

#include "core/text.hpp"

namespace aneext {

Bytes Bytes::copy_of(std::string_view text) {
  return adopt(std::vector<char>(text.begin(), text.end()));
}

Bytes Bytes::map_file(const std::string& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const int file = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) fail("cannot open ", quote(path), ": ", std::generic_category().message(errno));
  struct stat status {};
  const bool regular = ::fstat(file, &status) == 0 && S_ISREG(status.st_mode);
  const auto size = regular ? static_cast<std::size_t>(status.st_size) : 0;
  void* address = size > 0 ? ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0) : nullptr;
  const int cause = errno;
  ::close(file);
  if (!regular) fail("cannot read ", quote(path), ": it is not a regular file");
  if (address == MAP_FAILED) {
    fail("cannot map ", quote(path), ": ", std::generic_category().message(cause));
  }
  if (size == 0) return {};
  Bytes bytes(address, size,
              std::shared_ptr<void>(address, [size](void* start) { ::munmap(start, size); }));
  bytes.mapped_ = true;
  return bytes;
}

Bytes Bytes::slice(std::size_t offset, std::size_t size) const {
  if (offset > size_ || size > size_ - offset) {
    fail(size, " bytes at offset ", offset, " pass the end of ", size_, " bytes");
  }
  Bytes part = *this;
  part.data_ += offset;
  part.size_ = size;
  return part;
}

void Bytes::release_pages() const {
  if (!mapped_ || size_ == 0) return;
  const auto page = static_cast<std::uintptr_t>(::sysconf(_SC_PAGESIZE));
  const std::uintptr_t lead = reinterpret_cast<std::uintptr_t>(data_) % page;
  ::madvise(const_cast<std::byte*>(data_ - lead), size_ + lead, MADV_DONTNEED);
}

}  // namespace aneext
