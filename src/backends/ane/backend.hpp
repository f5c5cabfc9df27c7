#pragma once

#include "backends/backend.hpp"

namespace aneext::backends::ane {

/// The Neural Engine. It loads a legal function, whose ports are fp16 and of rank 4, by way of the
/// compile cache, the fallback spellings and `verify`; or a verbatim one, whose ports are as
/// declared. If Apple's compiler refuses every spelling, the `DeviceError` names the kept MIL.
const Backend& backend();

/// aneext's version, which a pass of `verify` speaks for: the emulation can change with it.
const char* version();

}  // namespace aneext::backends::ane
