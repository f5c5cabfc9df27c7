#pragma once

#include <chrono>
#include <functional>
#include <thread>

#include "aneext/error.hpp"

// What Apple's errors mean, and which are worth another try.
namespace aneext::backends::ane {

inline constexpr int kRetries = 8;
inline constexpr std::chrono::milliseconds kRetryPause{3};

class CompileTimeout : public DeviceError {
 public:
  using DeviceError::DeviceError;
};

/// The engine stalled. It is reported to stay down for minutes, so nothing is tried again.
bool is_stall(const DeviceError& error);

/// A request cancelled by a power transition, or a passing lack of resources.
bool is_transient(const DeviceError& error);

/// The machine has no room for another program.
bool is_exhaustion(const DeviceError& error);

bool is_short_surface(const DeviceError& error);

/// Runs `task`, which must not throw, on another thread after `kRetryPause`. A completion handler
/// cannot submit by itself: at full depth it would wait for its own slot.
void run_after_pause(std::function<void()> task);

template <class Call>
void retry_if_transient(const Call& call) {
  for (int retries = 0;; ++retries) {
    try {
      call();
      return;
    } catch (const DeviceError& error) {
      if (retries == kRetries || !is_transient(error)) throw;
    }
    std::this_thread::sleep_for(kRetryPause);
  }
}

}  // namespace aneext::backends::ane
