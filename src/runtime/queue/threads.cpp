#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdio>
#include <utility>

#include "runtime/background.hpp"
#include "runtime/queue/scheduler.hpp"

namespace aneext::runtime {

namespace {

// Waking a thread costs its waker more than a small request does, so a stream spins this long.
constexpr std::chrono::microseconds kStreamSpin{50};

// How long results that nobody has asked for may wait to be delivered.
constexpr std::chrono::milliseconds kMaxBatchDelay{100};

// How often a foreign event is read while the CPU waits for it.
constexpr std::chrono::microseconds kEventPollInterval{100};

void deliver_reporting_errors(Job& job) {
  try {
    job.deliver();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "aneext: a queue's callback threw: %s\n", error.what());
  } catch (...) {
    std::fputs("aneext: a queue's callback threw\n", stderr);
  }
}

}  // namespace

void Scheduler::open(const std::shared_ptr<QueueState>& queue) {
  const Lock held = lock();
  queue->core_->slots.require_usable();
  read_engine_depth(queue->core_->slots);
  queue->generation_ = generation_;
  start_timer();
  start_thread([this, queue] { serve_deliveries(*queue); });
}

void Scheduler::start_streams(const std::shared_ptr<QueueState>& queue,
                              const RequestState& request) {
  const auto start = [&](Stream& stream) {
    if (stream.has_thread) return;
    start_thread([this, queue, &stream] { serve_stream(*queue, stream); });
    stream.has_thread = true;
  };
  if (request.steps.empty()) start(queue->cpu_);
  for (const BoundStep& step : request.steps) {
    start(step.async_backend() != nullptr ? queue->device_ : queue->cpu_);
  }
}

void Scheduler::stop_if_finished(QueueState& queue) {
  if (!queue.finished()) return;
  queue.cpu_.condition.notify();
  queue.device_.condition.notify();
  queue.delivery_.notify();
}

void Scheduler::await_notice(Lock& lock, SpinCondition& condition, bool spin) {
  condition.notified.store(false, std::memory_order_relaxed);
  if (spin) {
    lock.unlock();
    const auto until = Clock::now() + kStreamSpin;
    while (!condition.notified.load(std::memory_order_relaxed) && Clock::now() < until)
      relax_processor();
    acquire(lock);
  }
  while (!condition.notified.load(std::memory_order_relaxed)) {
    condition.sleeping = true;
    condition.wakeup.wait(lock);
  }
}

void Scheduler::serve_stream(QueueState& queue, Stream& stream) {
  Lock held = lock();
  while (!queue.finished()) {
    if (stream.jobs.empty()) {
      // A full engine has work for longer than waking takes.
      const bool full = &stream == &queue.device_ && !queue.core_->slots.has_turn();
      await_notice(held, stream.condition, !full);
      continue;
    }
    Job& job = *stream.jobs.front();
    stream.jobs.pop_front();
    job.stream_ = nullptr;
    job.started_.store(true);
    job.holds_ = 1;
    if (const backends::Backend* backend = job.async_backend()) {
      submit_to_device(held, job, *backend);
    } else {
      run_on_cpu(held, job);
    }
    release_hold(job);
    publish();
  }
}

void Scheduler::run_on_cpu(Lock& lock, Job& job) {
  lock.unlock();
  const std::vector<BoundStep>& steps = job.request_->steps;
  try {
    while (job.step_ < steps.size() && job.async_backend() == nullptr && !job.ended()) {
      const backends::RunReport report = steps[job.step_++].binding->run();
      job.engine_nanoseconds_ += report.engine_nanoseconds;
      job.loops_.spend(report.loop_iterations);
    }
  } catch (const std::exception&) {
    job.step_error_ = std::current_exception();
  }
  job.step_completed_ = true;
  acquire(lock);
}

void Scheduler::submit_to_device(Lock& lock, Job& job, const backends::Backend& backend) {
  const std::vector<BoundStep>& steps = job.request_->steps;
  backends::Binding& binding = *steps[job.step_++].binding;
  backends::FencePoint wait;
  backends::FencePoint signal;
  if (!job.event_reached())
    wait = job.wait_->event.timeline()->for_device(backend, job.wait_->value);
  if (job.signal_ && job.step_ == steps.size()) {
    Timeline& timeline = *job.signal_->event.timeline();
    const std::uint64_t awaited = same_event(job.wait_, job.signal_) ? job.wait_->value : 0;
    if (timeline.device_may_signal(job.signal_->value, awaited)) {
      signal = timeline.for_device(backend, job.signal_->value);
    }
  }
  // The device's hold. It can end before `submit` returns, which is why this thread has one too.
  ++job.holds_;
  lock.unlock();
  binding.submit(job, wait, signal);
  acquire(lock);
  leave_line(job);
  if (signal.fence) {
    job.signal_->event.timeline()->note_submitted(signal.value);
    changed_ = true;
  }
}

void Scheduler::serve_deliveries(QueueState& queue) {
  set_in_callback(true);
  std::vector<QueueState::Completion> batch;
  std::vector<std::list<std::uint64_t>::iterator> delivered;
  Lock held = lock();
  for (;;) {
    if (queue.completions_.empty() && !queue.delivery_due_) {
      if (queue.finished()) break;
      await_notice(held, queue.delivery_, false);
      continue;
    }
    queue.delivery_.sleeping = true;
    queue.delivery_.wakeup.wait_for(held, kMaxBatchDelay, [&] { return queue.delivery_due_; });
    batch.swap(queue.completions_);
    queue.delivery_due_ = false;
    changed_ = true;
    publish();
    held.unlock();

    queue.scope_([&] {
      for (const auto& completion : batch) {
        if (completion.deliver) deliver_reporting_errors(*completion.job);
      }
    });
    // This can unload a program, so it is done here, and before `drain` returns.
    for (const auto& completion : batch) {
      if (completion.deliver) delivered.push_back(completion.job->serial_);
      if (completion.drop) completion.job->request_.reset();
    }
    batch.clear();

    acquire(held);
    for (const auto& serial : delivered) queue.undelivered_.erase(serial);
    undelivered_ -= delivered.size();
    delivered.clear();
    changed_ = true;
    publish();
  }
  stop_if_finished(queue);
}

void Scheduler::start_timer() {
  if (timer_ != nullptr) return;
  auto wakeup = std::make_unique<std::condition_variable>();
  start_thread([this] { serve_timer(); });
  timer_ = wakeup.release();
}

void Scheduler::set_alarm(Clock::time_point time) {
  if (time >= alarm_) return;
  alarm_ = time;
  timer_->notify_one();
}

void Scheduler::poll_soon() {
  if (!std::exchange(polling_, true)) timer_->notify_one();
}

void Scheduler::serve_timer() {
  Lock held = lock();
  for (;;) {
    const auto now = Clock::now();
    if (now >= alarm_) {
      alarm_ = kNever;
      for (Job* job : std::vector(active_)) {
        if (job->ended()) continue;
        if (job->deadline_ <= now) {
          expire(*job);
        } else {
          alarm_ = std::min(alarm_, job->deadline_);
        }
      }
    }
    changed_ = true;
    publish();

    const auto awaits_foreign_event = [](const Job* job) {
      return job->wait_ && job->wait_->event.timeline()->foreign();
    };
    polling_ = std::ranges::any_of(blocked_, awaits_foreign_event) ||
               std::ranges::any_of(waiters_, [](Waiter* w) { return w->poll; });
    if (polling_) {
      timer_->wait_for(held, kEventPollInterval);
    } else if (alarm_ == kNever) {
      timer_->wait(held);
    } else {
      timer_->wait_until(held, Clock::time_point(alarm_));
    }
  }
}

}  // namespace aneext::runtime
