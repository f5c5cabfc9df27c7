#pragma once

#include <cstdint>
#include <string>

// What the environment sets, read at each use. A value that cannot be read throws `InputError`.
namespace aneext::backends::ane {

/// ANEEXT_CACHE_DIR, or "aneext" in the user's cache folder. Absolute; it may not exist yet.
std::string cache_root();

/// Where programs go that are not to be cached, or cannot be.
std::string scratch_root();

/// ANEEXT_CACHE_MB, in bytes.
std::uint64_t cache_limit();

/// ANEEXT_COMPILE_TIMEOUT: the seconds that Apple's compiler gets for one program (R46).
double compile_timeout();

/// ANEEXT_COMPILE_PAUSE: the seconds that its service gets after a crash or a long burst (R45).
double compile_pause();

/// ANEEXT_ROUTE: whether to take the in-memory route at once.
bool prefers_memory_route();

}  // namespace aneext::backends::ane
