#include "core/mapped_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <ctime>
#include <new>
#include <system_error>
#include <utility>

#include "core/fault_regions.hpp"
#include "core/text.hpp"

namespace aneext {
namespace {

// A copy this large costs a millisecond or two, and nothing can change it.
constexpr std::size_t kMaxCopiedFileBytes = std::size_t{4} << 20;
constexpr std::int64_t kNanosecondsPerSecond = 1'000'000'000;

std::int64_t nanoseconds_of(const timespec& time) {
  // A file can bear any date. Only equality matters, so it may wrap.
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(time.tv_sec) * kNanosecondsPerSecond +
                                   static_cast<std::uint64_t>(time.tv_nsec));
}

[[noreturn]] void fail_to_read(const std::string& path) {
  fail("cannot read ", quote(path), ": ", std::generic_category().message(errno));
}

}  // namespace

struct MappedFile::Status : stat {
  /// False, with `errno`, on failure.
  bool take(int file) { return ::fstat(file, this) == 0; }
  std::size_t size() const { return static_cast<std::size_t>(st_size); }
#ifdef __APPLE__
  std::int64_t modified() const { return nanoseconds_of(st_mtimespec); }
  std::int64_t touched() const { return nanoseconds_of(st_ctimespec); }
#else
  std::int64_t modified() const { return nanoseconds_of(st_mtim); }
  std::int64_t touched() const { return nanoseconds_of(st_ctim); }
#endif

  /// Some file systems keep times to a second or two, so that a write now could leave no trace.
  bool could_hide_a_write() const {
    return modified() % kNanosecondsPerSecond == 0 && st_mtime >= std::time(nullptr) - 2;
  }
};

class MappedFile::Descriptor {
 public:
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  explicit Descriptor(const std::string& path)
      : file_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    if (file_ < 0) fail("cannot open ", quote(path), ": ", std::generic_category().message(errno));
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (file_ >= 0) ::close(file_);
  }

  int get() const { return file_; }
  int release() { return std::exchange(file_, -1); }

  /// A model can have a file for each tensor, and the process needs descriptors for other things.
  bool is_scarce() const {
    rlimit limit{};
    return ::getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
           static_cast<rlim_t>(file_) > limit.rlim_cur - limit.rlim_cur / 4;
  }

  Bytes copy(const std::string& path, const Status& before) const {
    // As a blob's records are.
    static constexpr std::align_val_t kAlignment{64};
    constexpr std::size_t kMaxRead = std::size_t{1} << 30;  // macOS refuses 2 GiB at once
    const std::size_t size = before.size();
    const std::shared_ptr<void> memory(::operator new(size, kAlignment),
                                       [](void* data) { ::operator delete(data, kAlignment); });
    std::size_t done = 0;
    while (done < size) {
      const auto count = ::read(file_, static_cast<std::byte*>(memory.get()) + done,
                                std::min(size - done, kMaxRead));
      if (count == 0) break;
      if (count < 0 && errno != EINTR) fail_to_read(path);
      if (count > 0) done += static_cast<std::size_t>(count);
    }
    Status after{};
    if (!after.take(file_)) fail_to_read(path);
    if (done < size || after.size() != size || after.modified() != before.modified())
      fail(quote(path), " changed while it was being read");
    return {memory.get(), size, memory};
  }

 private:
  int file_;
};

Bytes MappedFile::read(const std::string& path) {
  Descriptor file(path);
  Status status{};
  if (!status.take(file.get())) fail_to_read(path);
  if (!S_ISREG(status.st_mode)) fail("cannot read ", quote(path), ": it is not a regular file");
  if (status.size() == 0) return {};
  if (status.size() <= kMaxCopiedFileBytes || status.could_hide_a_write() || file.is_scarce())
    return file.copy(path, status);
  const std::shared_ptr<const MappedFile> mapped(new MappedFile(path, file, status));
  Bytes bytes(mapped->address_, mapped->size_, mapped);
  bytes.file_ = mapped.get();
  return bytes;
}

MappedFile::MappedFile(std::string path, Descriptor& file, const Status& status)
    : path_(std::move(path)),
      size_(status.size()),
      modified_(status.modified()),
      address_(::mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file.get(), 0)),
      touched_(status.touched()) {
  if (address_ == MAP_FAILED) fail_to_read(path_);
  file_ = file.release();
  region_ = &catch_faults(address_, size_);
  sample_ = sample();
}

MappedFile::~MappedFile() {
  stop_catching_faults(*region_);
  ::munmap(address_, size_);
  ::close(file_);
}

/// Pieces from all over the file. They are read, since the mapping's pages would count as memory.
std::string MappedFile::sample() const {
  constexpr std::size_t kPieces = 128;
  constexpr std::size_t kPieceBytes = 64;
  std::string pieces(kPieces * kPieceBytes, '\0');
  for (std::size_t i = 0; i < kPieces; ++i) {
    const auto offset = static_cast<off_t>((size_ - kPieceBytes) / (kPieces - 1) * i);
    if (::pread(file_, &pieces[i * kPieceBytes], kPieceBytes, offset) < 0) return {};
  }
  return pieces;
}

bool MappedFile::has_changed() const {
  Status status{};
  if (region_->has_faulted.load() || !status.take(file_) || status.size() != size_ ||
      status.modified() != modified_) {
    return true;
  }
  // `cp -p` can put the mtime back, but not the ctime. That also moves with a rename or a chmod.
  if (status.touched() == touched_.load()) return false;
  if (sample() != sample_) return true;
  touched_.store(status.touched());
  return false;
}

void MappedFile::require_unchanged() const {
  if (!is_spoilt_.load() && !has_changed()) return;
  is_spoilt_.store(true);
  fail(quote(path_), " has changed since the model was loaded from it, and its weights are still ",
       "needed; compile the model again. To keep both models, delete the file before writing it");
}

void MappedFiles::add(const Bytes& bytes) {
  const MappedFile* const file = bytes.file();
  const auto is_it = [&](const auto& known) { return known.get() == file; };
  if (file != nullptr && std::ranges::none_of(files_, is_it))
    files_.push_back(file->shared_from_this());
}

}  // namespace aneext
