#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "aneext/event.hpp"
#include "aneext/status.hpp"

namespace aneext {

class Request;

namespace runtime {
class Job;
class QueueState;
}  // namespace runtime

struct QueueOptions {
  int depth = 127;       ///< Requests in flight at once, from 1 to 127.
  Seconds deadline{60};  ///< A request fails if it has not ended this long after its submission.
};

struct SubmitOptions {
  std::optional<Seconds> timeout = {};    ///< How long to wait for a slot; by default, for ever.
  std::optional<EventPoint> wait = {};    ///< The request starts once the event has this value.
  std::optional<EventPoint> signal = {};  ///< Signalled when the request ends, even if it fails.
};

/// A submitted request. Dropping the ticket does not affect it. Safe from any thread.
class Ticket {
 public:
  explicit Ticket(std::shared_ptr<runtime::Job> job) : job_(std::move(job)) {}

  bool done() const;

  /// Blocks until the request has ended, which can be before its callback has run.
  Status wait() const;

  /// As `wait`, but empty if `timeout` passes first. That cancels nothing.
  std::optional<Status> wait_for(Seconds timeout) const;

  /// Withdraws a request that has not started, and says whether it is now cancelled.
  bool cancel() const;

 private:
  std::shared_ptr<runtime::Job> job_;
};

/// Runs a program's requests asynchronously; get one from `Program::queue`. Safe from any thread.
///
/// All the queues and synchronous runs of a program share its 127 slots. The queues hand the engine
/// 8 requests at a time, or ANEEXT_ENGINE_DEPTH, besides those that wait on an event there.
/// Requests that share a tensor or a state, which one of them writes, run in the order submitted.
/// Inside a callback nothing blocks: `submit` throws `QueueFull`, and any other call that would
/// wait throws `Error`.
class Queue {
 public:
  /// Runs exactly once, on the queue's delivery thread. What it throws is reported on stderr.
  using Callback = std::function<void(const Status&)>;

  explicit Queue(std::shared_ptr<runtime::QueueState> state) : state_(std::move(state)) {}
  Queue(Queue&&) noexcept = default;
  Queue& operator=(Queue&& other) noexcept;

  /// Closes the queue.
  ~Queue();

  /// Waits for a slot, then starts the request, which stays alive and must be left alone until it
  /// ends. Throws `QueueFull` after the timeout, and `InputError` for a request that is in flight
  /// or belongs to another program; the callback is then not called.
  Ticket submit(Request& request, Callback callback = {}, const SubmitOptions& options = {});

  /// Requests that hold a slot: those not ended, and overdue ones that the engine still has.
  int in_flight() const;

  /// Blocks until every request submitted so far has ended and its callback has returned.
  void drain();

  /// Refuses further requests, and drains unless it is called from a callback. Repeatable.
  void close();

 private:
  std::shared_ptr<runtime::QueueState> state_;
};

}  // namespace aneext
