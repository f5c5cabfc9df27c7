#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <string_view>
#include <system_error>
#include <utility>

#include "core/text.hpp"
#include "runtime/queue/scheduler.hpp"

namespace aneext::runtime {

namespace {

// Nobody has published a deeper run, and the engine runs one request at a time anyway.
constexpr std::uint32_t kDefaultEngineDepth = 8;

std::uint32_t engine_depth_setting() {
  const char* setting = std::getenv("ANEEXT_ENGINE_DEPTH");
  const std::string_view text = setting != nullptr ? setting : "";
  if (text.empty()) return kDefaultEngineDepth;
  std::uint32_t depth = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), depth);
  if (error != std::errc() || end != text.data() + text.size() || depth < 1 ||
      depth > Slots::kCapacity) {
    fail<InputError>("ANEEXT_ENGINE_DEPTH must be a whole number from 1 to ", Slots::kCapacity,
                     ", not ", quote(text));
  }
  return depth;
}

}  // namespace

void Scheduler::read_engine_depth(Slots& slots) {
  slots.engine_depth_ = engine_depth_setting();
  deal_turns(slots);
}

void Scheduler::queue_for_device(Job& job) {
  // A step that waits on the device takes no turn: it could keep one from the work that it awaits.
  // It stays so if its event comes meanwhile, since later waiters may be behind it by then.
  if (job.step_ == 0 && !job.event_reached()) {
    join_stream(job, job.queue_->device_);
    return;
  }
  line_.push_back(&job);
  if (job.slots().has_turn()) give_turn(job);
}

void Scheduler::give_turn(Job& job) {
  ++job.slots().turns_;
  job.has_turn_ = true;
  join_stream(job, job.queue_->device_);
}

void Scheduler::return_turn(Job& job) {
  if (!std::exchange(job.has_turn_, false)) return;
  --job.slots().turns_;
  deal_turns(job.slots());
}

void Scheduler::deal_turns(Slots& slots) {
  for (Job* job : line_) {
    if (!slots.has_turn()) return;
    if (!job->has_turn_ && &job->slots() == &slots) give_turn(*job);
  }
}

void Scheduler::leave_line(Job& job) {
  const auto place = std::ranges::find(line_, &job);
  if (place == line_.end()) return;
  line_.erase(place);
  if (!blocked_.empty()) changed_ = true;
}

bool Scheduler::follows_one_in_line(const Job& job) const {
  return std::ranges::any_of(line_,
                             [&](const Job* other) { return other->position_ < job.position_; });
}

}  // namespace aneext::runtime
