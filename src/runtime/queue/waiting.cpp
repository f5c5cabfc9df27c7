#include "runtime/queue/waiting.hpp"

#include <cmath>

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

bool in_callback() { return thread_delivers; }
void set_in_callback(bool value) { thread_delivers = value; }

}  // namespace aneext::runtime
