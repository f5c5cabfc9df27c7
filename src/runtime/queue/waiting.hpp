#pragma once

#include <chrono>
#include <optional>

#include "aneext/event.hpp"

// How a thread waits: for how long, and on what terms with the language that embeds us.
namespace aneext::runtime {

using Clock = std::chrono::steady_clock;

inline constexpr Clock::time_point kNever = Clock::time_point::max();

/// When `timeout` ends, counted from now. Throws `InputError` if it is not a number.
Clock::time_point time_after(std::optional<Seconds> timeout);

/// One turn of a busy wait.
inline void relax_processor() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

/// A borrowed callable. Unlike `std::function`, it never allocates.
template <class Result>
class Borrowed {
 public:
  template <class Callable>
  Borrowed(const Callable& callable)
      : callable_(&callable), call_([](const void* erased) -> Result {
          return (*static_cast<const Callable*>(erased))();
        }) {}

  Result operator()() const { return call_(callable_); }

 private:
  const void* callable_;
  Result (*call_)(const void*);
};

/// What an interpreter needs from a thread that waits.
struct Host {
  /// Calls `sleep`, which does not throw, without the interpreter's lock.
  void (*unlocked)(Borrowed<void> sleep) = [](Borrowed<void> sleep) { sleep(); };
  /// Called many times a second during a wait, which it ends by throwing.
  void (*check_interrupt)() = [] {};
};

/// The process's host. Set it before anything waits.
Host& host();

/// Whether this thread delivers a queue's results, and so must not wait.
bool in_callback();
void set_in_callback(bool value);

}  // namespace aneext::runtime
