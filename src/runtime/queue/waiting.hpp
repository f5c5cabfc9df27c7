#pragma once

#include <chrono>
#include <optional>

#include "aneext/event.hpp"
#include "core/host.hpp"

namespace aneext::runtime {

using Clock = std::chrono::steady_clock;

inline constexpr Clock::time_point kNever = Clock::time_point::max();

/// When `timeout` ends, counted from now. Throws `InputError` if it is not a number.
Clock::time_point time_after(std::optional<Seconds> timeout);

/// For what takes long: tries `is_done` until it is, or until `until`. Hold no lock, Python's
/// included.
bool poll_until(FunctionRef<bool> is_done, Clock::time_point until = kNever);

/// Whether this thread delivers a queue's results, and so must not wait.
bool in_callback();
void set_in_callback(bool value);

}  // namespace aneext::runtime
