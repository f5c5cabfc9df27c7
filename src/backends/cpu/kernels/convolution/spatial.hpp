#pragma once

#include <cstdint>

#include "backends/cpu/kernel.hpp"
#include "backends/cpu/microkernels/window.hpp"

// What convolution and pooling share. They all work channels-last.
namespace aneext::backends::cpu {

struct Spatial {
  explicit Spatial(const OpContext& context);

  Window window;
  AxisOrder channels_last;
  std::int64_t images;
  std::int64_t outputs;  ///< The result's channels.
  std::int64_t taps;
  std::int64_t input_pixels;   ///< Of all the images.
  std::int64_t output_pixels;  ///< Likewise.
};

}  // namespace aneext::backends::cpu
