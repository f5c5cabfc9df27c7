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

/// Wakes one of a queue's threads.
struct Bell {
  void ring() {
    rung.store(true, std::memory_order_relaxed);
    if (sleeping) wakeup.notify_one();
    sleeping = false;
  }

  std::atomic<bool> rung = false;
  bool sleeping = false;
  std::condition_variable wakeup;
};

/// The stages that are ready for one device, and the thread that starts them in order.
struct Lane {
  std::deque<Job*> jobs;
  Bell bell;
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
  struct Parcel {
    std::shared_ptr<Job> job;
    bool deliver;
    bool drop;
  };

  /// A slot comes back before its result is delivered, so that a slow callback does not idle the
  /// device. This bounds the results that can pile up behind one.
  static constexpr std::size_t kMostParcels = 1024;

  void deliver_now() {
    delivery_due_ = true;
    delivery_.ring();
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
  Lane cpu_;
  Lane engine_;
  std::vector<Parcel> parcels_;
  Bell delivery_;
  bool wants_room_ = false;
  bool delivery_due_ = false;
};

}  // namespace aneext::runtime
