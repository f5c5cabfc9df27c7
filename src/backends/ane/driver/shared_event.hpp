#pragma once

#include <memory>

#include "backends/fence.hpp"

namespace aneext::backends::ane {

/// A new event from Metal, or null if the engine could not use it. Throws
/// `DeviceError` where there is no Metal.
std::shared_ptr<Fence> new_metal_event();

}  // namespace aneext::backends::ane
