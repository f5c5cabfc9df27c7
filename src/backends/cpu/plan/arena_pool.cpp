#include "backends/cpu/plan/arena_pool.hpp"

#include <exception>

#include "backends/buffer.hpp"

namespace aneext::backends::cpu {

ArenaPool::Share::Share(ArenaPool& pool) : pool_(pool) {
  const std::size_t index = pool.shares_++;
  if (index >= pool.entries_.size()) return;
  Entry& entry = pool.entries_[index];
  if (entry.assigned.exchange(true)) return;
  try {
    entry.memory = allocate_host(pool.bytes_);
  } catch (const std::exception&) {
    entry.assigned = false;
    --pool.shares_;
    throw;
  }
  entry.free.store(true, std::memory_order_release);
}

ArenaPool::Loan::Loan(ArenaPool& pool) {
  for (Entry& entry : pool.entries_) {
    if (entry.free.load(std::memory_order_relaxed) &&
        entry.free.exchange(false, std::memory_order_acquire)) {
      entry_ = &entry;
      return;
    }
  }
  // In a forked child, the arenas of the parent's other threads never come back.
  spare_ = allocate_host(pool.bytes_);
}

}  // namespace aneext::backends::cpu
