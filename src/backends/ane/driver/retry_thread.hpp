#pragma once

#include <functional>

namespace aneext::backends::ane {

/// Runs `task`, which must not throw, on another thread after `kRetryPause`. A completion handler
/// cannot submit by itself: at full depth it would wait for its own slot.
void run_after_pause(std::function<void()> task);

}  // namespace aneext::backends::ane
