#pragma once

#include <cstdint>
#include <vector>

#include "mil/ir.hpp"

namespace aneext::mil {

/// One spatial axis of a convolution or a pool. Tap `k` of output `o` reads input
/// `o * stride + k * dilation - pad_before`; in a transposed convolution, tap `k` of input `i` adds
/// to output `i * stride + k * dilation - pad_before`.
struct WindowAxis {
  std::int64_t input = 0;
  std::int64_t output = 0;  ///< `kFreeDim` if `input` is; "same" padding is then given as 0.
  std::int64_t kernel = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t pad_before = 0;
  /// With `ceil_mode` the last window can pass this too. In a transposed convolution it is negative
  /// where the output goes on past the last tap.
  std::int64_t pad_after = 0;
};

/// The one to three spatial axes of a `conv`, `conv_transpose` or `*_pool` with its defaults filled
/// in, every `pad_type` resolved.
std::vector<WindowAxis> window_axes(const Op& op);

}  // namespace aneext::mil
