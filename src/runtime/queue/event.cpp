#include "aneext/event.hpp"

#include "runtime/queue/scheduler.hpp"
#include "runtime/queue/timeline.hpp"

namespace aneext {

Event::Event() : timeline_(std::make_shared<runtime::Timeline>()) {}

Event Event::from_metal(void* shared_event) {
  return Event(runtime::Scheduler::instance().wrap_shared_event(shared_event));
}

std::uint64_t Event::value() const { return timeline_->value(); }

void Event::signal(std::uint64_t value) const {
  runtime::Scheduler::instance().signal(*timeline_, value);
}

bool Event::wait(std::uint64_t value, std::optional<Seconds> timeout) const {
  return runtime::Scheduler::instance().wait(*timeline_, value, timeout);
}

}  // namespace aneext
