#include "runtime/queue/scheduler.hpp"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "backends/registry.hpp"
#include "core/text.hpp"

namespace aneext::runtime {

namespace {

constexpr std::chrono::milliseconds kInterruptInterval{50};
constexpr std::chrono::microseconds kRequestSpin{5};
constexpr int kLockAttempts = 200;
constexpr const char* kForkAdvice =
    " stayed in the parent of this forked process: start processes with \"spawn\", or make a new "
    "queue here";

Status cancelled_status() {
  return Status(std::make_exception_ptr(Error("the request was cancelled")), true);
}

}  // namespace

Scheduler& Scheduler::instance() {
  static auto* const scheduler = new Scheduler;
  return *scheduler;
}

Scheduler::Scheduler() {
  pthread_atfork([] { instance().mutex_.lock(); }, [] { instance().mutex_.unlock(); },
                 [] { instance().restart_in_child(); });
}

Scheduler::Lock Scheduler::lock() {
  Lock held(mutex_, std::defer_lock);
  acquire(held);
  return held;
}

// The lock is held for far less time than it takes to sleep and wake.
void Scheduler::acquire(Lock& lock) {
  for (int i = 0; i < kLockAttempts; ++i) {
    if (lock.try_lock()) return;
    relax_processor();
  }
  lock.lock();
}

bool Scheduler::await(FunctionRef<bool> attempt, const Wait& wait) {
  {
    const Lock held = lock();
    if (attempt()) {
      publish();
      return true;
    }
    if (wait.poll) start_timer();
  }
  while (Clock::now() < wait.until) {
    if (in_callback()) fail<Error>("cannot wait ", wait.purpose, " inside a queue's callback");
    Waiter waiter{attempt, wait.poll};
    host().unlocked([&] { sleep(waiter, wait); });
    if (waiter.error) std::rethrow_exception(waiter.error);
    if (waiter.done) return true;
    host().check_interrupt();
  }
  return false;
}

void Scheduler::sleep(Waiter& waiter, const Wait& wait) noexcept {
  Lock held = lock();
  if (wait.poll) poll_soon();
  waiters_.push_back(&waiter);
  changed_ = true;
  publish();
  const auto until = std::min<Clock::time_point>(wait.until, Clock::now() + kInterruptInterval);
  waiter.wakeup.wait_until(held, until, [&] { return waiter.done; });
  std::erase(waiters_, &waiter);
}

void Scheduler::publish() noexcept {
  while (std::exchange(changed_, false)) {
    dispatch_unblocked();
    serve_waiters();
    announce_rooms();
  }
}

void Scheduler::serve_waiters() noexcept {
  for (Waiter* waiter : waiters_) {
    if (waiter->done) continue;
    try {
      waiter->done = waiter->attempt();
    } catch (const std::exception&) {
      waiter->error = std::current_exception();
      waiter->done = true;
    }
    if (waiter->done) waiter->wakeup.notify_one();
  }
}

void Scheduler::require_own(const QueueState& queue) const {
  if (inherited(queue)) fail<Error>("the queue and its requests", kForkAdvice);
}

// Only the forking thread lives on, so whatever the others held is free.
void Scheduler::restart_in_child() {
  ++generation_;
  for (Job* job : active_) {
    if (job->signal_) job->signal_->event.timeline()->orphan();
    if (!job->ended()) mark_stale(*job);
    job->request_->end();
  }
  for (Slots* slots : programs_) {
    slots->word_ &= Slots::kClosed;
    slots->dispatched_ = slots->overdue_ = slots->turns_ = 0;
  }
  for (Contender* contender : sharing_) contender->footprint().claims.set_scheduled(false);
  Claims::forget_runs();
  waiters_.clear();
  active_.clear();
  blocked_.clear();
  sharing_.clear();
  line_.clear();
  wanting_room_.clear();
  undelivered_ = 0;
  timer_ = nullptr;
  alarm_ = kNever;
  polling_ = false;
  set_in_callback(false);
  mutex_.unlock();
}

int Scheduler::in_flight(const QueueState& queue) {
  const Lock held = lock();
  return inherited(queue) ? 0 : queue.in_flight_;
}

void Scheduler::drain(QueueState& queue) {
  require_own(queue);
  std::optional<std::uint64_t> last;
  const auto delivered = [&] {
    if (!last) {
      last = queue.draining_ = queue.submitted_;
      if (!queue.completions_.empty()) queue.deliver_now();
    }
    return queue.undelivered_.empty() || queue.undelivered_.front() > *last;
  };
  await(delivered, {"for a queue to drain"});
}

bool Scheduler::drain_all(Seconds timeout) {
  return await([&] { return undelivered_ == 0; }, {"for the queues", time_after(timeout)});
}

void Scheduler::close(QueueState& queue) {
  const Lock held = lock();
  if (inherited(queue)) return;
  queue.closed_ = true;
  changed_ = true;
  publish();
  stop_if_finished(queue);
}

bool Scheduler::wait(const Job& job, std::optional<Seconds> timeout) {
  if (job.ended()) return true;
  require_own(*job.queue_);
  const auto until = time_after(timeout);
  // A small request ends sooner than this thread could sleep and wake.
  const auto spin_until = std::min<Clock::time_point>(until, Clock::now() + kRequestSpin);
  while (!in_callback() && Clock::now() < spin_until) {
    if (job.ended()) return true;
    relax_processor();
  }
  return await([&] { return job.ended(); }, {"for a request", until});
}

bool Scheduler::cancel(Job& job) {
  const Lock held = lock();
  if (!job.ended() && !job.started() && !inherited(*job.queue_)) {
    abort(job, cancelled_status());
    publish();
  }
  return job.ended() && job.status_.cancelled();
}

void Scheduler::cancel_unstarted(const QueueState* queue) {
  const Lock held = lock();
  for (Job* job : std::vector(active_)) {
    if (!job->started() && (queue == nullptr || job->queue_.get() == queue)) {
      abort(*job, cancelled_status());
    }
  }
  publish();
}

// Wrappers of one event share a timeline, so that each knows the others' pending signals and waits.
std::shared_ptr<Timeline> Scheduler::wrap_shared_event(void* shared_event) {
  auto fresh =
      std::make_shared<Timeline>(backends::backend_for(Device::Ane).import_fence(shared_event));
  const Lock held = lock();
  std::erase_if(shared_events_, [](const auto& entry) { return entry.second.expired(); });
  auto& known = shared_events_[shared_event];
  if (auto timeline = known.lock()) return timeline;
  known = fresh;
  return fresh;
}

void Scheduler::signal(Timeline& timeline, std::uint64_t value) {
  const Lock held = lock();
  timeline.raise(value);
  changed_ = true;
  publish();
}

bool Scheduler::wait(const Timeline& timeline, std::uint64_t value,
                     std::optional<Seconds> timeout) {
  const auto reached = [&] {
    if (timeline.value() >= value) return true;
    if (timeline.orphaned()) fail<Error>("a request that signals this event", kForkAdvice);
    return false;
  };
  return await(reached, {"for an event", time_after(timeout), timeline.foreign()});
}

}  // namespace aneext::runtime
