#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <list>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "aneext/event.hpp"
#include "aneext/status.hpp"
#include "backends/backend.hpp"
#include "backends/loop_budget.hpp"
#include "runtime/queue/contender.hpp"
#include "runtime/queue/waiting.hpp"
#include "runtime/request_state.hpp"

namespace aneext::runtime {

class QueueState;
struct Stream;

inline bool same_event(const std::optional<EventPoint>& a, const std::optional<EventPoint>& b) {
  return a && b && a->event.timeline() == b->event.timeline();
}

/// One submission of a request. It ends exactly once, and is then delivered exactly once. It gives
/// up its slot when it ends or, if it is overdue, when the device lets go.
class Job : public backends::CompletionHandler, public Contender {
 public:
  Job(std::shared_ptr<RequestState> request, std::optional<EventPoint> wait,
      std::optional<EventPoint> signal)
      : Contender(request->core->slots, request->footprint, std::move(wait), std::move(signal)),
        core_(request->core),
        address_(&request->guarded.by_cpu),
        request_(std::move(request)) {}

  /// Whether it is too late to cancel.
  bool started() const { return started_.load(); }

  /// Valid once the job has ended.
  const Status& status() const { return status_; }

  /// Tells the user, on the queue's delivery thread.
  virtual void deliver() = 0;

 protected:
  /// Gives the program's warnings. It throws as `warn` does.
  void warn_user() const { core_->mailbox.deliver(address_); }

 private:
  friend class Scheduler;

  void completed(std::exception_ptr error, backends::RunReport report) noexcept override;
  void released() noexcept override;

  /// The backend that runs its next step off the CPU, or null.
  const backends::Backend* async_backend() const {
    return step_ < request_->steps.size() ? request_->steps[step_].async_backend() : nullptr;
  }

  const std::shared_ptr<ProgramCore> core_;
  const void* const address_;  ///< Of its request in the mailbox.
  std::shared_ptr<RequestState> request_;
  std::atomic<bool> started_ = false;
  std::atomic<bool> urgent_ = false;
  Status status_;

  // Under the scheduler's lock.
  std::shared_ptr<Job> self_;  ///< Set while it has a slot.
  std::shared_ptr<QueueState> queue_;
  std::list<std::uint64_t>::iterator serial_;  ///< Its entry among the queue's undelivered.
  std::size_t active_index_ = 0;
  Clock::time_point deadline_;
  Stream* stream_ = nullptr;  ///< Where its next step is queued.
  bool has_turn_ = false;     ///< Its step counts towards the program's depth on the engine.
  std::size_t step_ = 0;
  int holds_ = 0;  ///< The threads and devices that are using its step.

  // Written by whoever has the step, and read once all have let go.
  bool step_completed_ = false;
  std::exception_ptr step_error_;
  backends::LoopBudget loops_;
  std::atomic<std::uint64_t> engine_nanoseconds_ = 0;
};

}  // namespace aneext::runtime
