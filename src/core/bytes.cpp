#include "core/bytes.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>

#include "core/mapped_file.hpp"
#include "core/text.hpp"

namespace aneext {

Bytes Bytes::copy_of(std::string_view text) {
  return adopt(std::vector<char>(text.begin(), text.end()));
}

Bytes Bytes::map_file(const std::string& path) { return MappedFile::read(path); }

Bytes Bytes::slice(std::size_t offset, std::size_t size) const {
  if (offset > size_ || size > size_ - offset) {
    fail(size, " bytes at offset ", offset, " pass the end of ", size_, " bytes");
  }
  Bytes part = *this;
  part.data_ += offset;
  part.size_ = size;
  return part;
}

void Bytes::require_unchanged() const {
  if (file_ != nullptr) file_->require_unchanged();
}

void Bytes::release_pages() const {
  if (file_ == nullptr || size_ == 0) return;
  const auto page = static_cast<std::uintptr_t>(::sysconf(_SC_PAGESIZE));
  const std::uintptr_t lead = reinterpret_cast<std::uintptr_t>(data_) % page;
  ::madvise(const_cast<std::byte*>(data_ - lead), size_ + lead, MADV_DONTNEED);
}

}  // namespace aneext
