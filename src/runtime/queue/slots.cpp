#include "runtime/queue/slots.hpp"

#include <algorithm>
#include <utility>

#include "core/text.hpp"
#include "runtime/queue/scheduler.hpp"

namespace aneext::runtime {

Footprint::~Footprint() {
  if (!uses.empty()) Scheduler::instance().remove_footprint(*this);
}

void Footprint::assign(std::vector<Use> all) {
  uses = std::move(all);
  if (!uses.empty()) Scheduler::instance().add_footprint(*this);
}

void Slots::Run::fail_followers() const {
  if (footprint_.claims.is_awaited()) Scheduler::instance().fail_followers(footprint_);
}

Slots::Slots() { Scheduler::instance().add_program(*this); }
Slots::~Slots() { Scheduler::instance().remove_program(*this); }

Slots::Pause::Pause(Slots& slots) : slots_(slots) { Scheduler::instance().pause(slots); }
Slots::Pause::~Pause() { Scheduler::instance().resume(slots_); }

void Slots::close() { Scheduler::instance().close(*this); }

void Slots::require_open() const {
  if (closed()) throw Error("the program is closed");
}

void Slots::enter_slowly(Footprint& footprint) { Scheduler::instance().enter(*this, footprint); }

void Slots::wake() noexcept {
  Scheduler& scheduler = Scheduler::instance();
  const auto held = scheduler.lock();
  scheduler.changed_ = true;
  scheduler.publish();
}

bool Slots::try_take() {
  std::uint32_t word = word_.load();
  while (word < kCapacity) {
    if (word_.compare_exchange_weak(word, word + 1)) return true;
  }
  return false;
}

void Slots::require_usable() const {
  require_open();
  if (overdue_ >= kCapacity) {
    fail<DeviceError>("overdue requests hold all ", kCapacity,
                      " slots of the program: the device is not answering");
  }
}

void Scheduler::add_program(Slots& slots) {
  const Lock held = lock();
  programs_.insert(&slots);
}

void Scheduler::remove_program(Slots& slots) {
  const Lock held = lock();
  programs_.erase(&slots);
}

void Scheduler::add_footprint(Footprint& footprint) {
  std::vector<Access> accesses;
  accesses.reserve(footprint.uses.size());
  for (const Footprint::Use& use : footprint.uses)
    accesses.push_back({use.buffer->data(), use.buffer->size(), use.writes});
  const Lock held = lock();
  stale_.forget_freed();  // The new memory may lie where theirs did.
  footprint.claims = Claims(accesses);
}

void Scheduler::remove_footprint(Footprint& footprint) {
  const Lock held = lock();
  footprint.claims = {};
}

// As a job does, the run takes a slot and then a place. In the other order, its followers could
// take every slot.
void Scheduler::enter(Slots& slots, Footprint& footprint) {
  // The run counted itself before it looked, and may have kept someone else waiting.
  slots.leave(footprint);
  Contender run(slots, footprint);
  std::optional<std::uint64_t> placed_in;  // A generation: a signal handler can fork.
  const auto take_turn = [&] {
    if (placed_in != generation_) {
      slots.require_usable();
      if (!slots.try_take()) return false;
      placed_in = generation_;
      run.blockers_.clear();
      order(run, {});
      changed_ = true;
    }
    slots.require_open();
    if (run.is_blocked()) return false;
    check_memory(footprint, run.position_);
    footprint.claims.start_run();
    release_followers(run);
    leave_order(run);
    return true;
  };
  try {
    await(take_turn, {"for a slot or a shared tensor"});
  } catch (const std::exception&) {
    const Lock held = lock();
    if (placed_in != generation_) throw;
    if (first_follower(footprint, run.position_))
      stale_.mark(footprint, run.position_, false, !run.blockers_.empty());
    release_followers(run);
    leave_order(run);
    --slots.word_;
    changed_ = true;
    publish();
    throw;
  }
}

// With no follower nothing is marked, since the caller has the exception before it runs anything.
void Scheduler::fail_followers(const Footprint& footprint) {
  const Lock held = lock();
  if (const auto first = first_follower(footprint, 0))
    stale_.mark(footprint, *first - 1, true, false);
}

std::optional<std::uint64_t> Scheduler::first_follower(const Footprint& footprint,
                                                       std::uint64_t position) const {
  std::optional<std::uint64_t> first;
  for (const Contender* other : sharing_) {
    if (other->position_ > position && conflict(footprint, other->footprint()))
      first = std::min(other->position_, first.value_or(other->position_));
  }
  return first;
}

void Scheduler::pause(Slots& slots) {
  const Wait wait{"for the work in flight"};
  await([&] { return (slots.word_.fetch_or(Slots::kPaused) & Slots::kPaused) == 0; }, wait);
  const auto idle = [&] {
    if (slots.used() > slots.overdue_) return false;
    if (slots.overdue_ > 0) {
      fail<DeviceError>("the device still holds ", slots.overdue_, " overdue request(s)");
    }
    return true;
  };
  try {
    await(idle, wait);
  } catch (const std::exception&) {
    resume(slots);
    throw;
  }
}

void Scheduler::resume(Slots& slots) {
  slots.word_ &= ~Slots::kPaused;
  slots.wake();
}

void Scheduler::close(Slots& slots) {
  slots.word_ |= Slots::kClosed;
  slots.wake();
  if (in_callback()) return;
  await([&] { return slots.used() <= slots.overdue_; }, {"for the work in flight"});
}

}  // namespace aneext::runtime
