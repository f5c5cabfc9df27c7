#pragma once

#include <cstdint>

#include "backends/cpu/fused_ops.hpp"
#include "backends/cpu/isa.hpp"

// Ops that slide a window over each channel on its own. Tensors are dense and channels-last.
namespace aneext::backends::cpu {

/// One spatial axis. Tap `t` of output `o` reads input `o * stride + t * dilation - before`.
struct WindowAxis {
  std::int64_t input = 1;
  std::int64_t output = 1;
  std::int64_t taps = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t before = 0;
  std::int64_t after = 0;
};

/// An op with fewer than three spatial axes leaves the first at their defaults.
struct Window {
  WindowAxis depth = {};
  WindowAxis height = {};
  WindowAxis width = {};
  std::int64_t channels = 0;
};

enum class Pooling : std::uint8_t { Max, Average, AverageWithPadding, L2 };

struct Depthwise {
  const float* x = nullptr;
  const float* weights = nullptr;  ///< By tap, then channel.
  const float* bias = nullptr;
  const float* residual = nullptr;
  Activation activation = Activation::None;
  float* result = nullptr;
  Summation summation = Summation::Fastest;
};

/// Each computes the output pixels from `begin` to `end`, counted over all the images.
struct WindowKernels {
  void (*pool)(const Window& window, Pooling pooling, const float* x, float* result,
               std::int64_t begin, std::int64_t end);
  void (*depthwise)(const Window& window, const Depthwise& op, std::int64_t begin,
                    std::int64_t end);
};

ANEEXT_KERNEL_FAMILY(WindowKernels, window_kernels)

}  // namespace aneext::backends::cpu
