#pragma once

#include <memory>

#include "backends/ane/build.hpp"

namespace aneext::backends::ane {

/// Loads the program of `build`, unless the cache knows that it fails. Throws `FunctionFailure`,
/// a plain `DeviceError` if no op could be the cause, or `CacheError`.
Loaded load_or_inquire(std::unique_ptr<Build> build, bool verify);

}  // namespace aneext::backends::ane
