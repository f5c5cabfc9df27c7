#pragma once

#include <atomic>
#include <cstdint>
#include <unordered_set>

#include "runtime/mailbox.hpp"
#include "runtime/queue/slots.hpp"

namespace aneext::runtime {

struct RequestState;

/// What a program shares with its requests, over all its specialisations.
struct ProgramCore {
  /// Counts one finished run of a request, whichever way it ran.
  void record(bool failed, std::uint64_t engine_time, bool by_cpu = false) noexcept {
    runs.fetch_add(1, std::memory_order_relaxed);
    if (failed) failures.fetch_add(1, std::memory_order_relaxed);
    if (by_cpu) cpu_runs.fetch_add(1, std::memory_order_relaxed);
    if (engine_time != 0) engine_nanoseconds.fetch_add(engine_time, std::memory_order_relaxed);
  }

  Slots slots;
  std::atomic<std::uint64_t> runs = 0;
  std::atomic<std::uint64_t> failures = 0;
  std::atomic<std::uint64_t> engine_nanoseconds = 0;
  std::atomic<std::uint64_t> cpu_runs = 0;
  Mailbox mailbox;

  /// Every request of a user's, so that `close` can take their steps away.
  /// Guarded by `BriefLock`.
  std::unordered_set<RequestState*> requests;
};

}  // namespace aneext::runtime
