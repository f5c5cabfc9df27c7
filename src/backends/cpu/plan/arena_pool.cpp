#include "backends/cpu/plan/arena_pool.hpp"

#include <exception>

namespace aneext::backends::cpu {

ArenaPool::Share::Share(ArenaPool& pool) : pool_(pool) {
  for (Entry& entry : pool.entries_) {
    if (entry.assigned.exchange(true)) continue;
    try {
      entry.memory = pool.scratch_->allocate(pool.bytes_);
    } catch (const std::exception&) {
      entry.assigned = false;
      throw;
    }
    entry.free.store(true, std::memory_order_release);
    added_arena_ = true;
    return;
  }
}

ArenaPool::Share::~Share() {
  if (!added_arena_) return;
  // Runs take from the front, so those stay warm.
  for (auto entry = pool_.entries_.rbegin(); entry != pool_.entries_.rend(); ++entry) {
    if (!entry->free.load(std::memory_order_relaxed) ||
        !entry->free.exchange(false, std::memory_order_acquire)) {
      continue;
    }
    entry->memory = nullptr;
    entry->assigned = false;
    return;
  }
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
  spare_ = pool.scratch_->allocate(pool.bytes_);
}

}  // namespace aneext::backends::cpu
