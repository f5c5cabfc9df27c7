#include <algorithm>

#include "backends/cpu/kernels/convolution/spatial.hpp"
#include "backends/cpu/kernels/matmul/product.hpp"
#include "backends/cpu/kernels/registry.hpp"
#include "backends/cpu/thread_pool.hpp"

// A product gives what each input pixel adds through each tap, and each output gathers its terms.
namespace aneext::backends::cpu {
namespace {

/// Calls `visit(input, tap)` for each pair that adds to this output.
template <class Visit>
void for_each_source(const WindowAxis& axis, std::int64_t output, Visit visit) {
  const std::int64_t place = output + axis.before;
  // Most inputs within reach of a widely dilated kernel fall between its taps.
  if (axis.dilation > axis.stride) {
    for (std::int64_t tap = 0; tap < axis.taps && tap * axis.dilation <= place; ++tap) {
      const std::int64_t start = place - tap * axis.dilation;
      if (start % axis.stride == 0 && start / axis.stride < axis.input) {
        visit(start / axis.stride, tap);
      }
    }
    return;
  }
  std::int64_t input = std::min(place / axis.stride, axis.input - 1);
  for (; input >= 0; --input) {
    const std::int64_t distance = place - input * axis.stride;
    if (distance > (axis.taps - 1) * axis.dilation) return;
    if (axis.dilation == 1) {
      visit(input, distance);
    } else if (distance % axis.dilation == 0) {
      visit(input, distance / axis.dilation);
    }
  }
}

struct TermStrides {
  std::int64_t pixel;
  std::int64_t tap;
  std::int64_t channel;
};

void gather_terms(const Spatial& shape, const float* terms, TermStrides strides, std::int64_t pixel,
                  float* __restrict sums) {
  const Window& window = shape.window;
  const std::int64_t row = pixel / window.width.output;
  const std::int64_t plane = row / window.height.output;
  const std::int64_t image = plane / window.depth.output;
  for_each_source(window.depth, plane % window.depth.output, [&](std::int64_t d, std::int64_t i) {
    for_each_source(window.height, row % window.height.output, [&](std::int64_t h, std::int64_t j) {
      const std::int64_t input_row = (image * window.depth.input + d) * window.height.input + h;
      const float* const first = terms + input_row * window.width.input * strides.pixel +
                                 (i * window.height.taps + j) * window.width.taps * strides.tap;
      for_each_source(window.width, pixel % window.width.output,
                      [&](std::int64_t w, std::int64_t k) {
                        const float* const from = first + w * strides.pixel + k * strides.tap;
                        if (strides.channel == 1) {
                          for (std::int64_t c = 0; c < shape.outputs; ++c) sums[c] += from[c];
                          return;
                        }
                        for (std::int64_t c = 0; c < shape.outputs; ++c)
                          sums[c] += from[c * strides.channel];
                      });
    });
  });
}

}  // namespace

void plan_conv_transpose(OpContext& context) {
  const mil::Op& op = context.op();
  const Spatial shape(context.op());
  const std::int64_t groups = op.integer("groups");
  const std::int64_t depth = shape.window.channels / groups;
  // With a matrix of whole panels for each tap, a tap's channels lie side by side in the terms.
  const bool is_by_tap = groups == 1 && shape.outputs % kPanelWidth == 0;
  const std::int64_t width = checked_mul(shape.outputs, shape.taps);
  const TermStrides strides = {width, is_by_tap ? shape.outputs : 1, is_by_tap ? 1 : shape.taps};
  const std::int64_t columns = width / groups;
  const Slot x = context.input("x", shape.channels_last);
  const Slot bias = context.input("bias");
  const Slot result = context.output(0, shape.channels_last);
  const Slot terms =
      context.scratch(checked_mul(checked_mul(shape.input_pixels, width), sizeof(float)));

  const WeightLayout layout =
      is_by_tap ? WeightLayout{depth, shape.outputs, width, shape.taps, shape.taps, 1}
                : WeightLayout{depth, columns, columns, 1, groups, depth * columns};
  emit_product(context, {.gemm = {.rows = shape.input_pixels,
                                  .columns = columns,
                                  .depth = depth,
                                  .left = {.stride = shape.window.channels},
                                  .result_stride = width},
                         .batch = {{groups, depth, 1, columns}},
                         .left = x,
                         .weights = Weights(context, op.input("weight"), layout, 0),
                         .result = terms});

  context.emit([=](const Frame& frame) {
    const auto gather_pixel = [&](std::int64_t pixel, int) {
      float* const sums = frame.at(result) + pixel * shape.outputs;
      if (bias) {
        std::copy_n(frame.at(bias), shape.outputs, sums);
      } else {
        std::fill_n(sums, shape.outputs, 0.0F);
      }
      gather_terms(shape, frame.at(terms), strides, pixel, sums);
    };
    parallel_each(frame.threads(), shape.output_pixels, 16384 / width, gather_pixel);
  });
}

}  // namespace aneext::backends::cpu
