#include "runtime/queue/waiting.hpp"

#include <cmath>
#include <thread>

#include "aneext/error.hpp"

namespace aneext::runtime {

namespace {

// Anything longer is as good as for ever, and could overflow the clock.
constexpr Seconds kMaxTimeout{1e9};

thread_local bool thread_delivers = false;

}  // namespace

Clock::time_point time_after(std::optional<Seconds> timeout) {
  if (!timeout) return kNever;
  if (std::isnan(timeout->count())) throw InputError("the timeout is not a number");
  if (*timeout > kMaxTimeout) return kNever;
  if (timeout->count() <= 0) return Clock::time_point::min();
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(*timeout);
}

bool poll_until(FunctionRef<bool> is_done, Clock::time_point until) {
  while (!is_done()) {
    if (Clock::now() >= until) return false;
    check_interrupt();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

bool in_callback() { return thread_delivers; }
void set_in_callback(bool value) { thread_delivers = value; }

}  // namespace aneext::runtime
