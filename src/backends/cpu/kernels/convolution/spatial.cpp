#include "backends/cpu/kernels/convolution/spatial.hpp"

#include <numeric>
#include <vector>

#include "mil/ops/window.hpp"

namespace aneext::backends::cpu {

Spatial::Spatial(const OpContext& context)
    : window{.channels = context.op().shape("x")[1]},
      channels_last(context.output_shape().size()),
      images(context.output_shape()[0]),
      outputs(context.output_shape()[1]),
      taps(1),
      input_pixels(images),
      output_pixels(images) {
  std::iota(channels_last.begin() + 1, channels_last.end(), 2);
  channels_last.back() = 1;

  const std::vector<mil::WindowAxis> axes = mil::window_axes(context.op());
  WindowAxis* const targets[] = {&window.depth, &window.height, &window.width};
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const mil::WindowAxis& axis = axes[i];
    *targets[3 - axes.size() + i] = {axis.input,    axis.output,     axis.kernel,   axis.stride,
                                     axis.dilation, axis.pad_before, axis.pad_after};
    taps = checked_mul(taps, axis.kernel);
    input_pixels = checked_mul(input_pixels, axis.input);
    output_pixels = checked_mul(output_pixels, axis.output);
  }
}

}  // namespace aneext::backends::cpu
