#include "backends/cpu/kernels/convolution/spatial.hpp"

#include <algorithm>
#include <numeric>
#include <vector>

#include "mil/ops/window.hpp"

namespace aneext::backends::cpu {

Spatial::Spatial(const mil::Op& op)
    : window{.channels =
                 op.shape(op.has("expansion") ? "expansion" : "x")[op.has("expansion") ? 0 : 1]},
      channels_last(op.results[0]->type.shape.size()),
      images(op.results[0]->type.shape[0]),
      outputs(op.results[0]->type.shape[1]),
      taps(1),
      input_pixels(images),
      output_pixels(images) {
  std::iota(channels_last.begin() + 1, channels_last.end(), 2);
  channels_last.back() = 1;

  const std::vector<mil::WindowAxis> axes = mil::window_axes(op);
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

Slot weights_by_tap(OpContext& context, const Spatial& shape) {
  AxisOrder taps_first = shape.channels_last;
  std::rotate(taps_first.begin(), taps_first.begin() + 1, taps_first.end());
  return context.input("weight", taps_first);
}

}  // namespace aneext::backends::cpu
