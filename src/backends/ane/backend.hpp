#pragma once

#include "backends/backend.hpp"

namespace aneext::backends::ane {

/// The Neural Engine. It loads a legal function, whose ports are fp16 and of rank 4, by way of the
/// compile cache and `verify`; or a verbatim one, whose ports are as declared. A failure that an op
/// may have caused is a `FunctionFailure`, which names the kept MIL.
const Backend& backend();

/// aneext's version, which a pass of `verify` speaks for: the emulation can change with it.
const char* version();

}  // namespace aneext::backends::ane
