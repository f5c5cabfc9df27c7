#pragma once

#include <cstdint>
#include <span>

#include "backends/cpu/simd/elementwise.hpp"

// int32 stands for the int64 of ONNX and PyTorch, so a result that it cannot hold raises.
// Narrower types wrap, as they do there.
namespace aneext::backends::cpu {

[[noreturn]] void fail_int32_overflow();

inline std::int32_t exact_int32(std::int64_t value) {
  if (value != static_cast<std::int32_t>(value)) fail_int32_overflow();
  return static_cast<std::int32_t>(value);
}

/// The maps that can fail. Each is named for its op, followed by "_int32".
std::span<const Map> int32_maps();

}  // namespace aneext::backends::cpu
