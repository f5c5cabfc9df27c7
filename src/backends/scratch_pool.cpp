#include "backends/scratch_pool.hpp"

#include <bit>
#include <utility>

namespace aneext::backends {
namespace {

constexpr std::size_t kMaxSpares = 256;
// The newest is kept whatever its size.
constexpr std::size_t kMaxSpareBytes = std::size_t{256} << 20;
// A spare that this many allocations have passed over is freed.
constexpr std::uint64_t kMaxSpareAge = 256;

// Up to a quarter more, so that a block serves a growing tensor for a while.
std::size_t with_headroom(std::size_t bytes) {
  const std::size_t step = std::bit_floor(bytes) / 4;
  return (bytes + step - 1) / step * step;
}

}  // namespace

class ScratchPool::Loan final : public Buffer {
 public:
  Loan(std::shared_ptr<Buffer> block, std::size_t bytes, std::weak_ptr<ScratchPool> pool)
      : Buffer(block->data(), bytes), block_(std::move(block)), pool_(std::move(pool)) {}

  ~Loan() override {
    if (const std::shared_ptr<ScratchPool> pool = pool_.lock()) pool->keep(std::move(block_));
  }

 private:
  std::shared_ptr<Buffer> block_;
  std::weak_ptr<ScratchPool> pool_;
};

std::shared_ptr<Buffer> ScratchPool::allocate(std::size_t bytes) {
  if (bytes < kMappedBytes) return allocate_host(bytes);
  std::shared_ptr<Buffer> block = take(bytes);
  if (!block) block = allocate_host(with_headroom(bytes));
  return std::make_shared<Loan>(std::move(block), bytes, weak_from_this());
}

std::shared_ptr<Buffer> ScratchPool::take(std::size_t bytes) {
  // In a forked child, the lock of another of the parent's threads is never released.
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return nullptr;
  spares_.reserve(kMaxSpares + 1);  // So that `keep` allocates nothing.
  ++clock_;
  std::erase_if(spares_, [&](const Spare& spare) { return clock_ - spare.since > kMaxSpareAge; });
  auto fit = spares_.end();
  auto outgrown = spares_.end();
  for (auto spare = spares_.begin(); spare != spares_.end(); ++spare) {
    const std::size_t size = spare->block->size();
    // A caller can keep an output for good, so it gets no block that is far too large.
    if (size / 2 > bytes) continue;
    if (size >= bytes) {
      if (fit == spares_.end() || size <= fit->block->size()) fit = spare;
    } else if (outgrown == spares_.end() || size > outgrown->block->size()) {
      outgrown = spare;
    }
  }
  if (fit == spares_.end()) {
    if (outgrown != spares_.end()) spares_.erase(outgrown);
    return nullptr;
  }
  std::shared_ptr<Buffer> block = std::move(fit->block);
  spares_.erase(fit);
  return block;
}

void ScratchPool::keep(std::shared_ptr<Buffer> block) noexcept {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || spares_.size() == spares_.capacity()) return;
  spares_.push_back({std::move(block), clock_});
  std::size_t total = 0;
  for (const Spare& spare : spares_) total += spare.block->size();
  while (spares_.size() > kMaxSpares || (total > kMaxSpareBytes && spares_.size() > 1)) {
    total -= spares_.front().block->size();
    spares_.erase(spares_.begin());
  }
}

}  // namespace aneext::backends
