#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace aneext::runtime {

/// A range of addresses, which is only read or also written.
struct Access {
  const std::byte* data;
  std::size_t size;
  bool writes;
};

/// Counts the users of one `Access`, its owners, and those of later ones that conflict with it, its
/// guests. So any two users that conflict meet in one atomic word, and no others do.
struct alignas(64) Region {
  /// Each half counts synchronous runs, and its top bit says that the scheduler has users too.
  static constexpr std::uint64_t kOwners = 0x0000'0000'ffff'ffff;
  static constexpr std::uint64_t kGuests = ~kOwners;
  static constexpr std::uint64_t kOneRun = 0x0000'0001'0000'0001;
  static constexpr std::uint64_t kScheduled = 0x8000'0000'8000'0000;

  explicit Region(const Access& owned) : access(owned) {}

  std::atomic<std::uint64_t> word = 0;
  const Access access;

  // Under the scheduler's lock.
  std::size_t owners = 0;
  std::size_t scheduled_owners = 0;
  std::size_t scheduled_guests = 0;
};

/// How a synchronous run and the scheduler learn of each other's use of memory, with no lock. Each
/// side announces itself in a word before it looks there, so one of them always sees the other.
///
/// Only `start_run`, `end_run` and `is_awaited` are safe without the scheduler's lock. Making,
/// assigning and destroying need it too, unless the claims are empty.
class Claims {
 public:
  Claims() = default;
  explicit Claims(std::span<const Access> accesses);
  Claims(Claims&& other) noexcept { *this = std::move(other); }
  Claims& operator=(Claims&& other) noexcept;
  ~Claims();

  /// Counts a synchronous run, in any case. False if it conflicts with another, or with something
  /// that is scheduled.
  bool start_run() const noexcept {
    std::uint64_t rivals = 0;
    for (const Claim& claim : claims_)
      rivals |= claim.region->word.fetch_add(claim.roles & Region::kOneRun) & claim.rivals;
    // A job that failed meanwhile may have left its mark in a word that was visited before.
    return rivals == 0 && !is_awaited();
  }

  /// True if something that is scheduled may be waiting for the run.
  bool end_run() const noexcept {
    std::uint64_t rivals = 0;
    for (const Claim& claim : claims_)
      rivals |= claim.region->word.fetch_sub(claim.roles & Region::kOneRun) & claim.rivals;
    return (rivals & Region::kScheduled) != 0;
  }

  bool is_awaited() const noexcept { return (rivals() & Region::kScheduled) != 0; }
  bool awaits_run() const noexcept { return (rivals() & ~Region::kScheduled) != 0; }

  /// While it is set, each synchronous run that conflicts must ask the scheduler.
  void set_scheduled(bool scheduled) noexcept;

  /// After a fork: the runs stayed in the parent.
  static void forget_runs();

 private:
  struct Claim {
    std::shared_ptr<Region> region;
    std::uint64_t roles;   ///< The halves of the word that it counts in.
    std::uint64_t rivals;  ///< Those that it conflicts with.
  };

  std::uint64_t rivals() const noexcept;

  std::vector<Claim> claims_;  ///< One for each region, so that a run never conflicts with itself.
  bool scheduled_ = false;
};

}  // namespace aneext::runtime
