#pragma once

#include <condition_variable>
#include <cstdint>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_set>
#include <vector>

#include "runtime/queue/job.hpp"
#include "runtime/queue/queue_state.hpp"
#include "runtime/queue/stale_memory.hpp"
#include "runtime/queue/timeline.hpp"
#include "runtime/queue/waiting.hpp"

namespace aneext::runtime {

/// Orders, starts and settles every queued request of the process, since tensors and events cross
/// programs. One lock guards it all. Nothing under that lock blocks, calls the user or drops a
/// request, so the engine's completion handler may take it.
///
///   admission.cpp   who gets a slot, and whom it must follow
///   lifecycle.cpp   a job from its slot to its end
///   turns.cpp       how many of a program's steps the engine has at once
///   threads.cpp     the threads that start steps, deliver results and keep time
///   scheduler.cpp   waiting, closing, events and fork
///   slots.cpp       synchronous runs
class Scheduler {
 public:
  /// Never destroyed: a device may call back while the process exits.
  static Scheduler& instance();

  /// Starts a queue, which must be closed for its threads to end. Throws `InputError` for a bad
  /// ANEEXT_ENGINE_DEPTH.
  void open(const std::shared_ptr<QueueState>& queue);

  /// Waits for a slot and takes the job; false if `timeout` passes first, as it does at once in a
  /// callback.
  bool submit(const std::shared_ptr<QueueState>& queue, const std::shared_ptr<Job>& job,
              std::optional<Seconds> timeout);

  /// Throws the `QueueFull` that stands for a false `submit`.
  [[noreturn]] void throw_full(const QueueState& queue);

  /// Has the queue deliver a batch, if only an empty one, once `submit` would not have to wait.
  void announce_room(const std::shared_ptr<QueueState>& queue);

  int in_flight(const QueueState& queue);
  void drain(QueueState& queue);

  /// Refuses further requests. Those in flight go on.
  void close(QueueState& queue);

  /// Whether the queue was opened by the parent of this forked process.
  bool inherited(const QueueState& queue) const { return queue.generation_ != generation_; }

  bool wait(const Job& job, std::optional<Seconds> timeout);
  bool cancel(Job& job);

  /// Has the job delivered as soon as it ends. Otherwise a busy queue lets its results gather for a
  /// moment, since each batch competes with the submitter for an interpreter's lock.
  void expedite(Job& job);

  /// Cancels what has not started, in one queue or in all.
  void cancel_unstarted(const QueueState* queue);

  /// Waits until every queue has delivered everything.
  bool drain_all(Seconds timeout);

  std::shared_ptr<Timeline> wrap_shared_event(void* shared_event);
  void signal(Timeline& timeline, std::uint64_t value);
  bool wait(const Timeline& timeline, std::uint64_t value, std::optional<Seconds> timeout);

 private:
  friend class Job;
  friend class Slots;
  friend struct Footprint;

  using Lock = std::unique_lock<std::mutex>;

  struct Wait {
    const char* purpose;  ///< Completes "cannot wait ...".
    Clock::time_point until = kNever;
    bool poll = false;  ///< A foreign event can end the wait.
  };

  struct Waiter {
    FunctionRef<bool> attempt;
    bool poll;
    bool done = false;
    std::exception_ptr error = {};
    std::condition_variable wakeup = {};
  };

  Scheduler();

  Lock lock();
  void acquire(Lock& lock);

  /// Tries `attempt`, under the lock, after every change until it succeeds or throws. Whoever makes
  /// the change tries it, the oldest first, so no newcomer can take a waiter's slot.
  bool await(FunctionRef<bool> attempt, const Wait& wait);
  void sleep(Waiter& waiter, const Wait& wait) noexcept;

  /// Acts on what has changed. Call it before unlocking.
  void publish() noexcept;
  void serve_waiters() noexcept;
  void require_own(const QueueState& queue) const;
  void restart_in_child();

  void require_usable(const QueueState& queue) const;
  bool has_room(const QueueState& queue) const;
  bool try_admit(const std::shared_ptr<QueueState>& queue, const std::shared_ptr<Job>& job);
  std::vector<Contender*> all_awaiting(const Job& job) const;
  void order(Contender& contender, std::vector<Contender*> awaiting);
  void release_followers(Contender& contender);
  void leave_order(Contender& contender);
  void announce_rooms();

  bool may_dispatch(const Job& job) const;
  void dispatch_unblocked();
  void dispatch(Job& job);
  void check_memory(Footprint& footprint, std::uint64_t position);
  void mark_stale(const Job& job);
  void queue_step(Job& job);
  static void join_stream(Job& job, Stream& stream);
  void release_hold(Job& job);
  void abort(Job& job, Status status);
  void end(Job& job, Status status);
  void post(Job& job, bool overdue);
  void free_slot(Job& job);
  void expire(Job& job);

  void read_engine_depth(Slots& slots);
  void queue_for_device(Job& job);
  static void give_turn(Job& job);
  void return_turn(Job& job);
  void deal_turns(Slots& slots);
  void leave_line(Job& job);
  bool follows_one_in_line(const Job& job) const;

  void start_streams(const std::shared_ptr<QueueState>& queue, const RequestState& request);
  void await_notice(Lock& lock, SpinCondition& condition, bool spin);
  void serve_stream(QueueState& queue, Stream& stream);
  void run_on_cpu(Lock& lock, Job& job);
  void submit_to_device(Lock& lock, Job& job, const backends::Backend& backend);
  void serve_deliveries(QueueState& queue);
  void stop_if_finished(QueueState& queue);
  void start_timer();
  void set_alarm(Clock::time_point time);
  void poll_soon();
  void serve_timer();

  void add_program(Slots& slots);
  void remove_program(Slots& slots);
  void add_footprint(Footprint& footprint);
  void remove_footprint(Footprint& footprint);
  void enter(Slots& slots, Footprint& footprint);
  void fail_followers(const Footprint& footprint);
  /// The lowest position after `position` of those that conflict with `footprint`.
  std::optional<std::uint64_t> first_follower(const Footprint& footprint,
                                              std::uint64_t position) const;
  void pause(Slots& slots);
  void resume(Slots& slots);
  void close(Slots& slots);

  std::mutex mutex_;
  std::uint64_t generation_ = 0;  ///< Rises in a forked child.
  bool changed_ = false;
  std::vector<Waiter*> waiters_;
  std::vector<Job*> active_;         ///< Every job with a slot.
  std::vector<Job*> blocked_;        ///< Those that wait for an event or for memory, oldest first.
  std::vector<Contender*> sharing_;  ///< Those with a footprint, and the runs that wait.
  /// Those with a step that is ready for the engine, until it has accepted it; oldest first.
  std::vector<Job*> line_;
  std::size_t undelivered_ = 0;
  /// Even, which leaves a place before each for a synchronous run that never asked for one.
  std::uint64_t positions_ = 0;
  StaleMemory stale_;
  std::vector<QueueState*> wanting_room_;
  std::unordered_set<Slots*> programs_;
  std::map<void*, std::weak_ptr<Timeline>> shared_events_;

  std::condition_variable* timer_ = nullptr;  ///< Null until its thread starts.
  Clock::time_point alarm_ = kNever;          ///< No deadline is earlier.
  bool polling_ = false;
};

}  // namespace aneext::runtime
