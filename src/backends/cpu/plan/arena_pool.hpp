#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <memory>
#include <utility>

#include "backends/scratch_pool.hpp"
#include "core/limits.hpp"

namespace aneext::backends::cpu {

/// The arenas of one plan. There is one for each binding, so that no run has to allocate. A run
/// takes the first that is free, so a deep queue touches only as many as it runs at once, and those
/// stay in the cache. It takes no lock, and is safe from many threads.
class ArenaPool {
  struct Entry {
    std::shared_ptr<Buffer> memory;
    std::atomic<bool> assigned = false;
    std::atomic<bool> free = false;
  };

 public:
  ArenaPool(std::size_t bytes, std::shared_ptr<ScratchPool> scratch)
      : bytes_(bytes), scratch_(std::move(scratch)) {}

  ScratchPool& scratch() const { return *scratch_; }

  /// A binding holds one for as long as it lives.
  class Share {
   public:
    explicit Share(ArenaPool& pool);
    Share(const Share&) = delete;
    Share& operator=(const Share&) = delete;
    /// Frees an arena, so that a plan with no binding holds none.
    ~Share();

   private:
    ArenaPool& pool_;
    bool added_arena_ = false;
  };

  /// An arena for the length of one run.
  class Loan {
   public:
    explicit Loan(ArenaPool& pool);
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;
    ~Loan() {
      if (entry_ != nullptr) entry_->free.store(true, std::memory_order_release);
    }

    std::byte* data() const { return (entry_ != nullptr ? entry_->memory : spare_)->data(); }

   private:
    Entry* entry_ = nullptr;
    std::shared_ptr<Buffer> spare_;
  };

 private:
  std::size_t bytes_;
  std::shared_ptr<ScratchPool> scratch_;
  std::array<Entry, limits::kQueueDepth> entries_;
};

}  // namespace aneext::backends::cpu
