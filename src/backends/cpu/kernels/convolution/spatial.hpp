#pragma once

#include <cstdint>

#include "backends/cpu/kernel.hpp"
#include "backends/cpu/microkernels/window.hpp"

// What convolution and pooling share. They all work channels-last.
namespace aneext::backends::cpu {

struct Spatial {
  explicit Spatial(const mil::Op& op);

  Window window;
  AxisOrder channels_last;
  std::int64_t images;
  std::int64_t outputs;  ///< The result's channels.
  std::int64_t taps;
  std::int64_t input_pixels;   ///< Of all the images.
  std::int64_t output_pixels;  ///< Likewise.
};

/// A convolution's tensors. The result and the residual are channels-last.
struct ConvSlots {
  ConvSlots(OpContext& context, const Spatial& shape, Slot input)
      : x(input),
        bias(context.input("bias")),
        residual(context.input("residual", shape.channels_last)),
        result(context.output(0, shape.channels_last)) {}

  Slot x;
  Slot bias;
  Slot residual;
  Slot result;
};

/// A convolution's weights in fp32: by tap, then input, then output.
Slot weights_by_tap(OpContext& context, const Spatial& shape);

inline std::int64_t padded_size(const WindowAxis& axis) {
  return axis.before + axis.input + axis.after;
}

}  // namespace aneext::backends::cpu
