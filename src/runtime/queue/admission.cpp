#include <algorithm>
#include <cstddef>
#include <utility>

#include "core/text.hpp"
#include "runtime/queue/scheduler.hpp"

namespace aneext::runtime {

namespace {

bool is_among(const std::vector<Contender*>& contenders, const Contender* one) {
  return std::ranges::find(contenders, one) != contenders.end();
}

}  // namespace

bool Scheduler::submit(const std::shared_ptr<QueueState>& queue, const std::shared_ptr<Job>& job,
                       std::optional<Seconds> timeout) {
  require_own(*queue);
  RequestState& request = *job->request_;
  if (request.core != queue->core_) throw InputError("the request belongs to another program");
  if (same_event(job->wait_, job->signal_) && job->signal_->value <= job->wait_->value) {
    fail<InputError>("a request that waits for ", job->wait_->value,
                     " must signal a higher value of that event, not ", job->signal_->value);
  }
  const Wait wait{"for a slot", time_after(in_callback() ? Seconds(0) : timeout)};
  request.begin();
  try {
    if (await([&] { return try_admit(queue, job); }, wait)) return true;
  } catch (const std::exception&) {
    request.end();
    throw;
  }
  request.end();
  return false;
}

void Scheduler::throw_full(const QueueState& queue) {
  const Lock held = lock();
  fail<QueueFull>("no slot is free: the queue has ", queue.in_flight_, " of ", queue.options_.depth,
                  " requests in flight, its program ", queue.core_->slots.used(), " of ",
                  Slots::kCapacity, ", and ", queue.completions_.size(), " results await delivery",
                  in_callback() ? "; a callback cannot wait for one" : "");
}

void Scheduler::require_usable(const QueueState& queue) const {
  if (queue.closed_) throw Error("the queue is closed");
  queue.core_->slots.require_usable();
  if (queue.overdue_ >= queue.options_.depth) {
    fail<DeviceError>("overdue requests hold all ", queue.options_.depth,
                      " slots of the queue: the device is not answering");
  }
}

bool Scheduler::has_room(const QueueState& queue) const {
  return queue.in_flight_ < queue.options_.depth && queue.core_->slots.has_room() &&
         queue.completions_.size() < QueueState::kMaxCompletions;
}

bool Scheduler::try_admit(const std::shared_ptr<QueueState>& queue,
                          const std::shared_ptr<Job>& job) {
  require_usable(*queue);
  start_streams(queue, *job->request_);
  Slots& slots = job->slots();
  std::vector<Contender*> awaiting = all_awaiting(*job);
  if (!has_room(*queue) || !slots.try_take()) {
    // Slots held by requests that wait for this one will not come back without it.
    const auto is_rival = [&](const Contender* other) { return &other->slots() == &slots; };
    if (std::ranges::none_of(awaiting, is_rival)) return false;
    ++slots.word_;
  }

  job->self_ = job;
  job->queue_ = queue;
  job->serial_ = queue->undelivered_.insert(queue->undelivered_.end(), ++queue->submitted_);
  job->active_index_ = active_.size();
  active_.push_back(job.get());
  ++queue->in_flight_;
  ++undelivered_;
  job->deadline_ = time_after(queue->options_.deadline);
  set_alarm(job->deadline_);
  if (job->signal_) job->signal_->event.timeline()->add_pending(job->signal_->value);
  order(*job, std::move(awaiting));

  if (may_dispatch(*job)) {
    dispatch(*job);
  } else {
    blocked_.push_back(job.get());
    if (job->wait_ && job->wait_->event.timeline()->foreign()) poll_soon();
  }
  return true;
}

// Those that cannot run until `job` has signalled: directly, or by way of each other.
std::vector<Contender*> Scheduler::all_awaiting(const Job& job) const {
  std::vector<Contender*> found;
  if (!job.signal_) return found;
  const auto awaits_signal = [](const Contender& waiter, const Contender& signaller) {
    return same_event(waiter.wait_, signaller.signal_) &&
           waiter.wait_->value <= signaller.signal_->value && !waiter.event_reached();
  };
  for (Job* other : active_) {
    if (!other->ended() && awaits_signal(*other, job) &&
        !job.signal_->event.timeline()->has_pending(other->wait_->value, job.signal_->value)) {
      found.push_back(other);
    }
  }
  for (std::size_t i = 0; i < found.size(); ++i) {
    const Contender& cause = *found[i];
    for (Contender* other : sharing_) {
      if (is_among(other->blockers_, &cause) && !is_among(found, other)) found.push_back(other);
    }
    for (Job* other : blocked_) {
      const bool follows =
          awaits_signal(*other, cause) && (other->wait_->value == cause.signal_->value ||
                                           !cause.signal_->event.timeline()->has_pending(
                                               other->wait_->value, cause.signal_->value - 1));
      if (follows && !is_among(found, other)) found.push_back(other);
    }
  }
  return found;
}

// Those that share memory run in the order submitted, unless an event says otherwise.
void Scheduler::order(Contender& contender, std::vector<Contender*> awaiting) {
  contender.position_ = positions_ += 2;
  std::ranges::sort(awaiting, {}, &Contender::position_);
  for (Contender* later : awaiting) later->position_ = positions_ += 2;
  Footprint& footprint = contender.footprint();
  if (footprint.uses.empty()) return;
  for (Contender* other : sharing_) {
    if (other->ended() || !conflict(footprint, other->footprint())) continue;
    if (!is_among(awaiting, other)) {
      contender.blockers_.push_back(other);
    } else if (!other->dispatched_) {
      other->blockers_.push_back(&contender);
    }
  }
  sharing_.push_back(&contender);
  footprint.claims.set_scheduled(true);
}

void Scheduler::release_followers(Contender& contender) {
  if (contender.footprint().uses.empty()) return;
  for (Contender* other : sharing_) std::erase(other->blockers_, &contender);
}

void Scheduler::leave_order(Contender& contender) {
  if (contender.footprint().uses.empty()) return;
  std::erase(sharing_, &contender);
  contender.footprint().claims.set_scheduled(false);
}

void Scheduler::announce_room(const std::shared_ptr<QueueState>& queue) {
  require_own(*queue);
  const Lock held = lock();
  require_usable(*queue);
  if (std::exchange(queue->wants_room_, true)) return;
  wanting_room_.push_back(queue.get());
  announce_rooms();
}

void Scheduler::announce_rooms() {
  std::erase_if(wanting_room_, [&](QueueState* queue) {
    const Slots& slots = queue->core_->slots;
    const bool refuses = queue->closed_ || slots.closed() || slots.overdue_ >= Slots::kCapacity ||
                         queue->overdue_ >= queue->options_.depth;
    if (!refuses && !has_room(*queue)) return false;
    queue->wants_room_ = false;
    queue->deliver_now();
    return true;
  });
}

}  // namespace aneext::runtime
