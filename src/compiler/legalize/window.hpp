#pragma once

#include <cstdint>
#include <vector>

#include "mil/ops/window.hpp"

namespace aneext::compiler {

using Windows = std::vector<mil::WindowAxis>;

/// The inputs, padding included, that `outputs` positions of the kernel cover.
inline std::int64_t span_of(const mil::WindowAxis& window, std::int64_t outputs = 1) {
  return (outputs - 1) * window.stride + (window.kernel - 1) * window.dilation + 1;
}

/// Spells out the strides, the explicit padding and the dilations or kernel sizes of `op`.
void set_windows(mil::Op& op, const Windows& windows);

}  // namespace aneext::compiler
