#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "backends/buffer.hpp"

namespace aneext::backends {

/// Hands the memory that one of a program's shapes is done with to the next, because touching
/// fresh pages can cost more than the run. Safe from many threads, and never waits for one.
class ScratchPool : public std::enable_shared_from_this<ScratchPool> {
 public:
  /// As `allocate_host`, but of any content. The buffer may outlive the pool.
  std::shared_ptr<Buffer> allocate(std::size_t bytes);

 private:
  class Loan;
  struct Spare {
    std::shared_ptr<Buffer> block;
    std::uint64_t since;  ///< By `clock_`.
  };

  std::shared_ptr<Buffer> take(std::size_t bytes);
  void keep(std::shared_ptr<Buffer> block) noexcept;

  std::mutex mutex_;
  std::vector<Spare> spares_;  ///< The oldest first.
  std::uint64_t clock_ = 0;    ///< Counts allocations.
};

}  // namespace aneext::backends
