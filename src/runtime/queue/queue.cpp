#include "aneext/queue.hpp"

#include <cstdio>
#include <utility>

#include "aneext/program.hpp"
#include "core/text.hpp"
#include "runtime/program_state.hpp"
#include "runtime/queue/scheduler.hpp"

namespace aneext {

namespace runtime {

namespace {

class CallbackJob final : public Job {
 public:
  CallbackJob(const Request& request, Queue::Callback callback, const SubmitOptions& options)
      : Job(request.impl(), options.wait, options.signal), callback_(std::move(callback)) {}

  void deliver() override {
    warn_user();
    // A ticket must not keep what the callback captured.
    if (const auto callback = std::exchange(callback_, nullptr)) callback(status());
  }

 private:
  Queue::Callback callback_;
};

void close_reporting_errors(Queue& queue) noexcept {
  try {
    queue.close();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "aneext: cannot close a queue: %s\n", error.what());
  }
}

const std::shared_ptr<QueueState>& require_queue(const std::shared_ptr<QueueState>& state) {
  if (!state) throw Error("the queue was moved from");
  return state;
}

}  // namespace

QueueState::QueueState(std::shared_ptr<ProgramCore> core, const QueueOptions& options,
                       BatchScope scope)
    : core_(std::move(core)), options_(options), scope_(scope) {
  if (options.depth < 1 || options.depth > static_cast<int>(Slots::kCapacity)) {
    fail<InputError>("depth must be from 1 to ", Slots::kCapacity, ", not ", options.depth);
  }
  if (!(options.deadline.count() > 0)) {
    fail<InputError>("deadline must be a positive number of seconds, not ",
                     options.deadline.count());
  }
}

}  // namespace runtime

using runtime::Scheduler;

std::string Status::message() const {
  try {
    throw_if_failed();
    return {};
  } catch (const std::exception& error) {
    return error.what();
  }
}

bool Ticket::done() const { return job_->ended(); }

Status Ticket::wait() const {
  Scheduler::instance().wait(*job_, {});
  return job_->status();
}

std::optional<Status> Ticket::wait_for(Seconds timeout) const {
  if (!Scheduler::instance().wait(*job_, timeout)) return {};
  return job_->status();
}

bool Ticket::cancel() const { return Scheduler::instance().cancel(*job_); }

Queue Program::queue(const QueueOptions& options) const {
  auto state = std::make_shared<runtime::QueueState>(impl_->core, options,
                                                     [](FunctionRef<void> deliver) { deliver(); });
  Scheduler::instance().open(state);
  return Queue(std::move(state));
}

Queue& Queue::operator=(Queue&& other) noexcept {
  if (this != &other) {
    runtime::close_reporting_errors(*this);
    state_ = std::move(other.state_);
  }
  return *this;
}

Queue::~Queue() { runtime::close_reporting_errors(*this); }

Ticket Queue::submit(Request& request, Callback callback, const SubmitOptions& options) {
  std::shared_ptr<runtime::Job> job =
      std::make_shared<runtime::CallbackJob>(request, std::move(callback), options);
  // A copy, since the callback may destroy this queue before we return.
  const auto state = runtime::require_queue(state_);
  Scheduler& scheduler = Scheduler::instance();
  scheduler.expedite(*job);
  if (!scheduler.submit(state, job, options.timeout)) scheduler.throw_full(*state);
  return Ticket(std::move(job));
}

int Queue::in_flight() const { return state_ ? Scheduler::instance().in_flight(*state_) : 0; }

void Queue::drain() { Scheduler::instance().drain(*runtime::require_queue(state_)); }

void Queue::close() {
  if (!state_) return;
  Scheduler& scheduler = Scheduler::instance();
  scheduler.close(*state_);
  if (!runtime::in_callback() && !scheduler.inherited(*state_)) scheduler.drain(*state_);
}

}  // namespace aneext
