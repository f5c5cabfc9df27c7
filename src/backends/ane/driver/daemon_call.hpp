#pragma once

#include <functional>
#include <optional>

// Compiling, loading and unloading go to Apple's daemon through one serial queue. They cannot be
// interrupted, and a compile may never end (R46), so they run on threads that we can walk away
// from.
namespace aneext::backends::ane {

/// Runs `call` on a thread of its own, and throws what it throws. Meanwhile `while_waiting` hears
/// now and then how many seconds have passed. By throwing, it leaves the call to finish by itself.
void call_daemon(std::function<void()> call, const std::function<void(double)>& while_waiting);

/// For how long the oldest such abandoned call has been running, if one still is.
std::optional<double> abandoned_call_seconds();

}  // namespace aneext::backends::ane
