#include "runtime/queue/slots.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "runtime/queue/scheduler.hpp"

namespace aneext::runtime {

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
  while ((word & ~kWatched) < kCapacity) {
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

void Scheduler::watch(Slots& slots) {
  if (slots.watchers_++ == 0) slots.word_ |= Slots::kWatched;
}

void Scheduler::unwatch(Slots& slots) {
  if (--slots.watchers_ == 0) slots.word_ &= ~Slots::kWatched;
}

void Scheduler::enter(Slots& slots, Footprint& footprint) {
  // The run counted itself before it looked, and may have kept someone else waiting.
  if (slots.word_.fetch_sub(1) >= Slots::kCapacity) slots.wake();
  const auto take_slot = [&] {
    slots.require_usable();
    const auto goes_first = [&](const Job* job) {
      return !job->ended() && conflict(footprint, job->footprint());
    };
    if (std::ranges::any_of(sharing_, goes_first) || !slots.has_room()) {
      return false;
    }
    check_memory(footprint, ++positions_);
    return slots.try_take();
  };
  await(take_slot, {"for a slot or a shared tensor", kNever, &slots});
}

void Scheduler::pause(Slots& slots) {
  const Wait wait{"for the work in flight", kNever, &slots};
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
  await([&] { return slots.used() <= slots.overdue_; }, {"for the work in flight", kNever, &slots});
}

}  // namespace aneext::runtime
