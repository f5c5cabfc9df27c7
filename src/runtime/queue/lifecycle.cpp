#include <cstddef>
#include <string>
#include <utility>

#include "core/text.hpp"
#include "runtime/queue/scheduler.hpp"

namespace aneext::runtime {

void Job::completed(std::exception_ptr error, backends::RunReport report) noexcept {
  step_completed_ = true;
  step_error_ = std::move(error);
  engine_nanoseconds_ += report.engine_nanoseconds;
}

void Job::released() noexcept {
  Scheduler& scheduler = Scheduler::instance();
  const auto held = scheduler.lock();
  scheduler.release_hold(*this);
  scheduler.publish();
}

bool Scheduler::may_dispatch(const Job& job) const {
  const std::uint32_t dispatched = job.slots().dispatched_;
  if (job.is_blocked() || dispatched >= Slots::kCapacity) return false;
  if (job.event_reached()) return true;
  const backends::Backend* backend = job.async_backend();
  // The device's last slot is kept for a request that can run. And a waiter may hold up all that
  // comes after it there, so it overtakes nothing: its event could depend on that.
  return backend != nullptr && backend->takes_fences() && dispatched + 1 < Slots::kCapacity &&
         job.wait_->event.timeline()->device_may_await(job.wait_->value) &&
         !follows_one_in_line(job);
}

void Scheduler::dispatch_unblocked() {
  for (std::size_t i = 0; i < blocked_.size();) {
    Job& job = *blocked_[i];
    if (may_dispatch(job)) {
      blocked_.erase(blocked_.begin() + static_cast<std::ptrdiff_t>(i));
      dispatch(job);
    } else {
      ++i;
    }
  }
}

void Scheduler::dispatch(Job& job) {
  job.dispatched_ = true;
  ++job.slots().dispatched_;
  try {
    check_memory(job.footprint(), job.position_);
  } catch (const Error&) {
    end(job, Status(std::current_exception()));
    return;
  }
  queue_step(job);
}

void Scheduler::check_memory(Footprint& footprint, std::uint64_t position) {
  if (footprint.uses.empty()) return;
  for (const Contender* other : sharing_) {
    if (other->ended() && conflict(footprint, other->footprint())) {
      throw DeviceError("the device still holds a tensor of this request, for an overdue one");
    }
  }
  stale_.check(footprint, position);
}

void Scheduler::mark_stale(const Job& job) {
  stale_.mark(job.footprint(), job.position_, job.started(), !job.blockers_.empty());
}

void Scheduler::queue_step(Job& job) {
  if (job.async_backend() != nullptr) {
    queue_for_device(job);
  } else {
    join_stream(job, job.queue_->cpu_);
  }
}

void Scheduler::join_stream(Job& job, Stream& stream) {
  job.stream_ = &stream;
  stream.jobs.push_back(&job);
  stream.condition.notify();
}

void Scheduler::release_hold(Job& job) {
  if (--job.holds_ > 0) return;
  return_turn(job);
  if (job.ended()) {
    QueueState& queue = *job.queue_;
    --queue.overdue_;
    --job.slots().overdue_;
    free_slot(job);
    leave_order(job);
    queue.completions_.push_back({std::move(job.self_), false, true});
    queue.deliver_now();
  } else if (!std::exchange(job.step_completed_, false)) {
    end(job, Status(std::make_exception_ptr(
                 DeviceError("the engine dropped the request without completing it"))));
  } else if (job.step_error_ || job.step_ == job.request_->steps.size()) {
    end(job, Status(std::move(job.step_error_)));
  } else {
    queue_step(job);
  }
}

// Ends a job wherever it is.
void Scheduler::abort(Job& job, Status status) {
  if (!job.dispatched_) std::erase(blocked_, &job);
  leave_line(job);
  if (job.stream_ != nullptr) {
    std::erase(std::exchange(job.stream_, nullptr)->jobs, &job);
    return_turn(job);
  }
  end(job, std::move(status));
}

void Scheduler::end(Job& job, Status status) {
  QueueState& queue = *job.queue_;
  if (!status.cancelled()) {
    queue.core_->record(!status.ok(), job.engine_nanoseconds_,
                        status.ok() && job.request_->guarded.by_cpu);
  }
  if (!status.ok()) mark_stale(job);
  release_followers(job);
  const bool overdue = job.holds_ > 0;
  if (overdue) {
    ++queue.overdue_;
    ++job.slots().overdue_;
  } else {
    free_slot(job);
  }
  // In this order, whoever sees the signal finds the job ended, and its request free; and a
  // synchronous run that follows it, with no lock, finds the signal.
  job.status_ = std::move(status);
  job.ended_.store(true);
  if (job.signal_) job.signal_->event.timeline()->complete_pending(job.signal_->value);
  if (!overdue) leave_order(job);
  post(job, overdue);
  changed_ = true;
}

void Scheduler::post(Job& job, bool overdue) {
  QueueState& queue = *job.queue_;
  queue.completions_.push_back({overdue ? job.self_ : std::move(job.self_), true, !overdue});
  if (job.urgent_ || !job.status_.ok() || *job.serial_ <= queue.draining_ ||
      queue.in_flight_ == 0 || queue.completions_.size() >= QueueState::kMaxCompletions / 2) {
    queue.deliver_now();
  } else if (queue.completions_.size() == 1) {
    queue.delivery_.notify();
  }
}

void Scheduler::expedite(Job& job) {
  job.urgent_.store(true);
  if (!job.ended()) return;
  const Lock held = lock();
  if (!inherited(*job.queue_) && !job.queue_->completions_.empty()) job.queue_->deliver_now();
}

void Scheduler::free_slot(Job& job) {
  active_[job.active_index_] = active_.back();
  active_.back()->active_index_ = job.active_index_;
  active_.pop_back();
  Slots& slots = job.slots();
  if (job.dispatched_) --slots.dispatched_;
  --job.queue_->in_flight_;
  job.request_->end();
  --slots.word_;
  changed_ = true;
}

void Scheduler::expire(Job& job) {
  std::string cause = "the device has not finished it";
  if (!job.event_reached()) {
    cause = cat("it waits for its event to reach ", job.wait_->value, ", from ",
                job.wait_->event.value());
  } else if (!job.started()) {
    cause = "earlier requests kept it from starting";
  }
  const DeviceError error(cat("the request passed its deadline of ",
                              job.queue_->options_.deadline.count(), " s: ", cause));
  abort(job, Status(std::make_exception_ptr(error)));
}

}  // namespace aneext::runtime
