#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <list>
#include <memory>
#include <vector>

#include "aneext/queue.hpp"
#include "runtime/program_core.hpp"
#include "runtime/queue/job.hpp"
#include "runtime/queue/waiting.hpp"

namespace aneext::runtime {

/// A condition variable for one of a queue's threads, which can also spin on `notified`.
struct SpinCondition {
  void notify() {
    notified.store(true, std::memory_order_relaxed);
    if (sleeping) wakeup.notify_one();
    sleeping = false;
  }

  std::atomic<bool> notified = false;
  bool sleeping = false;
  std::condition_variable wakeup;
};

/// The steps that are ready for the CPU or for the device, and the thread that starts them in
/// order.
struct Stream {
  std::deque<Job*> jobs;
  SpinCondition condition;
  bool has_thread = false;
};

/// A queue's part of the scheduler's state. Its threads keep it alive until it is closed and empty.
class QueueState {
 public:
  /// Surrounds the delivery of a batch of jobs, such as with an interpreter's lock.
  using BatchScope = void (*)(FunctionRef<void> deliver);

  /// Throws `InputError` for an option out of range.
  QueueState(std::shared_ptr<ProgramCore> core, const QueueOptions& options, BatchScope scope);

 private:
  friend class Scheduler;

  /// Work for the delivery thread. An overdue job comes twice: to be delivered, then to be dropped.
  struct Completion {
    std::shared_ptr<Job> job;
    bool deliver;
    bool drop;
  };

  /// A slot comes back before its result is delivered, so that a slow callback does not idle the
  /// device. This bounds the results that can pile up behind one.
  static constexpr std::size_t kMaxCompletions = 1024;

  void deliver_now() {
    delivery_due_ = true;
    delivery_.notify();
  }

  bool finished() const { return closed_ && in_flight_ == 0 && undelivered_.empty(); }

  const std::shared_ptr<ProgramCore> core_;
  const QueueOptions options_;
  const BatchScope scope_;

  // Under the scheduler's lock.
  std::uint64_t generation_ = 0;  ///< The scheduler's, when the queue was opened.
  bool closed_ = false;
  int in_flight_ = 0;
  int overdue_ = 0;
  std::uint64_t submitted_ = 0;
  std::uint64_t draining_ = 0;            ///< The last serial number that `drain` has waited for.
  std::list<std::uint64_t> undelivered_;  ///< Serial numbers, rising.
  Stream cpu_;
  Stream device_;
  std::vector<Completion> completions_;
  SpinCondition delivery_;
  bool wants_room_ = false;
  bool delivery_due_ = false;
};

}  // namespace aneext::runtime
