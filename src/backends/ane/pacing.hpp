#pragma once

#include <optional>

#include "backends/ane/driver/driver.hpp"

// Apple's compiler is a service that the whole machine shares. It gets a rest after a crash, and
// after a long burst of refusals; a single refusal needs none (R45).
namespace aneext::backends::ane {

/// Says how a compile ended: with no `failure`, it worked.
void note_compile(std::optional<Cause> failure);

/// Waits out what is left of a rest, with a warning. Ctrl-C ends the wait.
void wait_for_compiler_service();

}  // namespace aneext::backends::ane
