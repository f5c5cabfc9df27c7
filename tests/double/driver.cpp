#include "driver.hpp"

#include <algorithm>
#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>

#include "core/limits.hpp"
#include "knobs.hpp"

namespace aneext_double {
namespace {

using aneext::backends::ane::Object;

constexpr auto kLongestOvertaking = std::chrono::milliseconds(50);

struct Job {
  Object owner;
  std::shared_ptr<Program> program;  // Null if it holds no slot.
  DriverRequest* request;
  bool statistics;
  Failure outcome = {};
  bool late = false;
  bool missing = false;
  bool stuck = false;
  bool kept = false;
  Clock::time_point accepted = Clock::now();
  Clock::time_point not_before = {};
};
using Jobs = std::list<Job>;

bool waits_are_over(const DriverRequest& request) {
  return std::all_of(request.waits.begin(), request.waits.end(),
                     [](const EventPoint& wait) { return *wait.counter >= wait.value; });
}

// Before macOS 27, only the status in the text tells these failures apart.
Failure status_failure(long code, const char* text) {
  return Failure::engine(knobs().old_codes.on() ? 8 : code, text);
}

Failure injected_outcome() {
  if (knobs().cancelled.strikes()) return status_failure(34, "Request cancelled: status=0x12");
  if (knobs().stalled.strikes()) return status_failure(34, "Request cancelled: status=0xf");
  if (knobs().failed.strikes()) return Failure::engine(8, "Program Inference error: status=0x9");
  return {};
}

struct Driver {
  /// The engine has a timeline of its own: it does not idle while our thread is in a handler.
  Clock::duration occupy_engine(Clock::time_point ready) {
    const Clock::duration service = knobs().service_seconds.time();
    if (service <= Clock::duration::zero()) return {};
    std::unique_lock lock(mutex);
    const auto done = engine_free = std::max({engine_free, ready, last_unblocked}) + service;
    lock.unlock();
    std::this_thread::sleep_until(done);
    knobs().busy_nanoseconds += service / std::chrono::nanoseconds(1);
    return service;
  }

  Failure run(Program& program, DriverRequest& request, bool statistics, Clock::time_point ready) {
    const auto service = occupy_engine(ready) / std::chrono::nanoseconds(1);
    if (knobs().compute.on()) {
      Procedure& procedure = *program.procedures[static_cast<std::size_t>(request.procedure)];
      if (Failure failure = procedure.compute(request.surfaces)) return failure;
    }
    const bool reported = statistics && knobs().statistics.on();
    request.engine_nanoseconds = reported ? std::max<std::int64_t>(service, 1000) : 0;
    for (const EventPoint& signal : request.signals) raise_event(signal);
    return {};
  }

  bool take_slot(Program& program) {
    std::unique_lock lock(mutex);
    const auto has_room = [&] { return program.slots_taken < aneext::limits::kQueueDepth; };
    if (!has_room() && !freed.wait_for(lock, knobs().slot_timeout.time(), has_room)) return false;
    ++program.slots_taken;
    knobs().peak_in_flight = std::max(knobs().peak_in_flight.load(), ++knobs().in_flight);
    return true;
  }

  /// Calls the handler, then frees the slot; the caller then lets go of the request.
  void complete(const Job& job) {
    if (!job.missing && !job.stuck) {
      ++knobs().completions;
      job.request->call_handler(job.outcome);
    }
    if (!job.program) return;
    const std::lock_guard lock(mutex);
    if (job.kept) kept.push_back(job.owner);
    --job.program->slots_taken;
    --knobs().in_flight;
    freed.notify_all();
  }

  void add(Jobs& list, Jobs& jobs) {
    const std::lock_guard lock(mutex);
    list.splice(list.end(), jobs);
    if (!std::exchange(serving, true)) std::thread([this] { serve(); }).detach();
    changed.notify_one();
  }

  void execute(Jobs taken) {
    Job& job = taken.front();
    if (job.stuck) {
      add(stuck, taken);
      ++knobs().stuck_requests;
      return;
    }
    if (!job.outcome && !job.missing) {
      job.outcome = run(*job.program, *job.request, job.statistics, job.accepted);
    }
    if (!job.late) return complete(job);
    job.not_before = Clock::now() + knobs().late_seconds.time();
    add(delayed, taken);
  }

  /// Takes the next job that may run, if there is one; otherwise lowers `wake` to when one might.
  Jobs take_runnable(Clock::time_point& wake) {
    Jobs taken;
    auto chosen = queued.end();
    for (auto job = queued.begin(); job != queued.end() && allowance != 0; ++job) {
      if (!waits_are_over(*job->request)) {
        if (knobs().waits_block_queue.on()) break;
      } else if (job->not_before > Clock::time_point() && job->not_before > Clock::now()) {
        wake = std::min(wake, job->not_before);
      } else {
        chosen = job;
        if (!newest_first) break;
      }
    }
    if (chosen == queued.end()) return taken;
    for (auto job = queued.begin(); job != chosen; ++job) job->not_before = {};  // overtaken
    if (allowance > 0) --allowance;
    taken.splice(taken.end(), queued, chosen);
    return taken;
  }

  [[noreturn]] void serve() {
    std::unique_lock lock(mutex);
    while (true) {
      auto wake = delayed.empty() ? Clock::time_point::max() : delayed.front().not_before;
      if (!delayed.empty() && wake <= Clock::now()) {
        Jobs due;
        due.splice(due.end(), delayed, delayed.begin());
        lock.unlock();
        complete(due.front());
        due.clear();
        lock.lock();
      } else if (Jobs taken = take_runnable(wake); !taken.empty()) {
        lock.unlock();
        execute(std::move(taken));
        lock.lock();
      } else if (wake == Clock::time_point::max()) {
        changed.wait(lock);
      } else {
        changed.wait_until(lock, wake);
      }
    }
  }

  Failure submit(Job job) {
    Jobs jobs;
    if (knobs().handler_and_failed_submit.strikes()) {
      job.program = nullptr;
      job.outcome = Failure::engine(8, "Program Inference error: status=0x9");
      const Failure refusal = job.outcome;
      if (failed_submits++ % 2 == 0) {
        complete(job);
      } else {
        job.not_before = Clock::now() + knobs().late_seconds.time();
        jobs.push_back(std::move(job));
        add(delayed, jobs);
      }
      return refusal;
    }
    if (!take_slot(*job.program)) {
      violation("a submission found Apple's queue full");
      return Failure::silent();
    }
    job.outcome = injected_outcome();
    job.missing = knobs().missing.strikes();
    job.stuck = knobs().stuck.strikes();
    job.kept = knobs().kept.strikes();
    job.late = knobs().late.strikes();
    if (knobs().out_of_order.strikes()) job.not_before = job.accepted + kLongestOvertaking;
    const bool early = knobs().early.strikes() && gate_is_open() && waits_are_over(*job.request);
    jobs.push_back(std::move(job));
    if (early) {
      execute(std::move(jobs));
    } else {
      add(queued, jobs);
    }
    return {};
  }

  bool gate_is_open() {
    const std::lock_guard lock(mutex);
    return allowance < 0;
  }

  std::mutex mutex;
  std::condition_variable changed;  // There may be a job to run.
  std::condition_variable freed;    // A slot or a permit, or the gate for blocking calls.
  Jobs queued;
  Jobs delayed;  // Only their handlers are still to be called.
  Jobs stuck;
  std::list<Object> kept;  // As by an autorelease pool that nobody drains.
  bool serving = false;
  std::int64_t allowance = -1;  // Jobs that may still pass the gate; negative while it is open.
  bool newest_first = false;
  std::atomic<bool> holds_synchronous = false;
  int permits = 2;
  std::atomic<unsigned> failed_submits = 0;
  Clock::time_point engine_free;
  Clock::time_point last_unblocked;
};

Driver& driver() {
  static auto* only = new Driver;
  return *only;
}

bool is_valid_side(const std::vector<BoundSurface>& surfaces) {
  return !surfaces.empty() && surfaces.size() <= 255 &&
         std::all_of(surfaces.begin(), surfaces.end(), [](const BoundSurface& surface) {
           return surface.index >= 0 && surface.index <= 254;
         });
}

}  // namespace

bool DriverRequest::is_valid() const {
  return indices_match && is_valid_side(surfaces.inputs) && is_valid_side(surfaces.outputs) &&
         procedure >= 0 && procedure <= 128 && waits.size() <= 64 && signals.size() <= 64;
}

Failure evaluate(const std::shared_ptr<Program>& program, DriverRequest& request, void* owner,
                 bool statistics) {
  ++knobs().evaluations;
  if (knobs().vm.on()) return Failure::no_engine();
  if (!program || !request.is_valid() || knobs().refused.strikes()) return Failure::silent();
  if (!request.has_handler() && !(request.waits.empty() && request.signals.empty())) {
    violation("a request has events but no handler");
    return Failure::silent();
  }
  if (knobs().exception.strikes()) return Failure::exception();
  if (knobs().no_resources.strikes()) return status_failure(54, "No resources: status=0x5");
  if (statistics && knobs().statistics.whole() == 2) return Failure::engine(26, "Bad argument");
  if (request.surfaces.inputs.size() + request.surfaces.outputs.size() > 255) {
    violation("a request has more than 255 inputs and outputs in all");
    return Failure::silent();
  }
  const auto procedure = static_cast<std::size_t>(request.procedure);
  if (procedure >= program->procedures.size()) return Failure::engine(26, "Bad argument");
  if (Failure failure = program->procedures[procedure]->check(request.surfaces)) return failure;
  if (request.has_handler()) return driver().submit({Object(owner), program, &request, statistics});

  if (Failure failure = injected_outcome()) return failure;
  ++program->blocking_calls;
  const auto ready = knobs().service_seconds.on() ? Clock::now() : Clock::time_point();
  Failure failure = driver().run(*program, request, statistics, ready);
  --program->blocking_calls;
  return failure;
}

void raise_event(const EventPoint& point) {
  const std::lock_guard lock(driver().mutex);
  if (*point.counter < point.value) *point.counter = point.value;
  driver().last_unblocked = Clock::now();
  driver().changed.notify_one();
}

void hold_requests(bool synchronous) {
  const std::lock_guard lock(driver().mutex);
  driver().allowance = 0;
  driver().holds_synchronous = synchronous;
}

void release_requests(std::int64_t count, bool newest_first) {
  Driver& d = driver();
  const std::lock_guard lock(d.mutex);
  d.allowance = count < 0 || d.allowance < 0 ? -1 : d.allowance + count;
  d.newest_first = newest_first;
  d.last_unblocked = Clock::now();
  if (count < 0) d.holds_synchronous = false;
  d.changed.notify_one();
  d.freed.notify_all();
}

void let_stuck_requests_go() {
  std::unique_lock lock(driver().mutex);
  const Jobs jobs = std::exchange(driver().stuck, {});
  const std::list<Object> kept = std::exchange(driver().kept, {});
  lock.unlock();
  for (const Job& job : jobs) {
    driver().complete(job);
    --knobs().stuck_requests;
  }
}

Permit::Permit() {
  Driver& d = driver();
  std::unique_lock lock(d.mutex);
  const auto has_one = [&] { return d.permits > 0; };
  taken_ = has_one() || d.freed.wait_for(lock, knobs().permit_timeout.time(), has_one);
  if (taken_) --d.permits;
}

Permit::~Permit() {
  if (!taken_) return;
  const std::lock_guard lock(driver().mutex);
  ++driver().permits;
  driver().freed.notify_all();
}

void pass_synchronous_gate() {
  Driver& d = driver();
  if (!d.holds_synchronous) return;
  std::unique_lock lock(d.mutex);
  ++knobs().blocked;
  d.freed.wait(lock, [&] { return !d.holds_synchronous; });
  --knobs().blocked;
}

}  // namespace aneext_double
