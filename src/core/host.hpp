#pragma once

#include <atomic>

#include "aneext/error.hpp"

// How a thread that waits cooperates with the processor, and with the interpreter that embeds us.
namespace aneext {

/// A borrowed callable. Unlike `std::function`, it never allocates.
template <class Result>
class FunctionRef {
 public:
  template <class Callable>
  FunctionRef(const Callable& callable)
      : callable_(&callable), call_([](const void* erased) -> Result {
          return (*static_cast<const Callable*>(erased))();
        }) {}

  Result operator()() const { return call_(callable_); }

 private:
  const void* callable_;
  Result (*call_)(const void*);
};

/// One turn of a busy wait.
inline void relax_processor() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

/// What an interpreter needs from a thread that waits.
struct Host {
  /// Calls `sleep`, which does not throw, without the interpreter's lock.
  void (*unlocked)(FunctionRef<void> sleep) = [](FunctionRef<void> sleep) { sleep(); };
  /// Called many times a second during a wait, which it ends by throwing.
  void (*check_interrupt)() = [] {};
};

/// The process's host. Set it before anything waits.
inline Host& host() {
  static Host instance;
  return instance;
}

/// Set by a thread of our own whose long work others can end; null on any other.
inline thread_local const std::atomic<bool>* stop_flag = nullptr;

inline void throw_if_stopped() {
  if (stop_flag != nullptr && stop_flag->load()) throw Error("the work was stopped");
}

/// Ends a wait by throwing, on Ctrl-C or when this thread is to stop.
inline void check_interrupt() {
  stop_flag != nullptr ? throw_if_stopped() : host().check_interrupt();
}

}  // namespace aneext
