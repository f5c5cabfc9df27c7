#pragma once

#include <cstdint>

#include "backends/cpu/microkernels/window.hpp"

// Convolutions in which an output reads few channels: depthwise ones, narrow groups, and the first
// of an image. A run of outputs stays in registers, and each input serves all its taps along a row.
namespace aneext::backends::cpu {

/// The result and the residual are dense and channels-last.
struct Sliding {
  Window window = {};
  std::int64_t outputs = 0;  ///< The result's channels.
  std::int64_t groups = 1;
  const float* x = nullptr;
  std::int64_t image_stride = 0;
  std::int64_t row_stride = 0;
  std::int64_t pixel_stride = 0;
  std::int64_t channel_stride = 1;  ///< 1 if it is depthwise.
  const float* weights = nullptr;   ///< By tap, then input of the group, then output.
  const float* bias = nullptr;
  const float* residual = nullptr;
  Activation activation = Activation::None;
  float* result = nullptr;
};

struct SlidingKernels {
  /// Into how many runs it cuts a row of outputs, or 0 if it has no kernel for these sizes.
  std::int64_t (*runs_in_row)(const Sliding& op);
  /// Computes these runs, which are counted over all the images.
  void (*convolve)(const Sliding& op, std::int64_t begin, std::int64_t end);
};

ANEEXT_KERNEL_FAMILY(SlidingKernels, sliding_kernels)

}  // namespace aneext::backends::cpu
