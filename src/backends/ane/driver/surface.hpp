#pragma once

// Views of a surface stay valid between runs, so the user's access cannot be bracketed by a lock.
// A lock and an unlock at each hand-off tell the system the same.
namespace aneext::backends::ane {

/// Finds IOSurface's functions. Throws `DeviceError` with the reason as a phrase.
void open_surfaces();

/// After the CPU may have written the surface, and before the engine reads it.
void hand_to_engine(void* surface) noexcept;

/// After the engine has written the surface, and before the CPU reads it.
void hand_to_cpu(void* surface) noexcept;

}  // namespace aneext::backends::ane
