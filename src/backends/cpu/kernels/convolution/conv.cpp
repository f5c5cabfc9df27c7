#include <algorithm>
#include <utility>
#include <vector>

#include "backends/cpu/kernels/convolution/sliding.hpp"
#include "backends/cpu/kernels/convolution/spatial.hpp"
#include "backends/cpu/kernels/convolution/winograd.hpp"
#include "backends/cpu/kernels/matmul/product.hpp"
#include "backends/cpu/kernels/registry.hpp"
#include "backends/cpu/thread_pool.hpp"

namespace aneext::backends::cpu {
namespace {

/// The input with its padding in place, so that no tap needs a test.
Slot padded_input(OpContext& context, const Spatial& shape, Slot x) {
  const Window& window = shape.window;
  const std::int64_t height = padded_size(window.height);
  const std::int64_t depth = padded_size(window.depth);
  const std::int64_t rows = checked_mul(checked_mul(shape.images, depth), height);
  const std::int64_t row_size = checked_mul(padded_size(window.width), window.channels);
  if (checked_mul(rows, row_size) == shape.input_pixels * window.channels) return x;

  const Slot padded = context.scratch(checked_mul(rows * row_size, sizeof(float)));
  context.emit([=](const Frame& frame) {
    // A signal is one long row, which the threads share in pieces.
    constexpr std::int64_t kPiece = 16384;
    const std::int64_t size = window.width.input * window.channels;
    const std::int64_t lead = window.width.before * window.channels;
    const std::int64_t pieces = ceil_div(row_size, kPiece);
    const auto copy_piece = [&](std::int64_t index, int) {
      const std::int64_t row = index / pieces;
      const std::int64_t begin = index % pieces * kPiece;
      const std::int64_t end = std::min(begin + kPiece, row_size);
      const std::int64_t h = row % height - window.height.before;
      const std::int64_t d = row / height % depth - window.depth.before;
      const bool is_inside = h >= 0 && h < window.height.input && d >= 0 && d < window.depth.input;
      const std::int64_t first = is_inside ? std::clamp(lead, begin, end) : end;
      const std::int64_t last = std::clamp(lead + size, first, end);
      float* const to = frame.at(padded) + row * row_size;
      std::fill(to + begin, to + first, 0.0F);
      if (first < last) {
        const std::int64_t plane = row / height / depth * window.depth.input + d;
        const float* from = frame.at(x) + (plane * window.height.input + h) * size;
        std::copy(from + (first - lead), from + (last - lead), to + first);
      }
      std::fill(to + last, to + end, 0.0F);
    };
    parallel_each(frame.threads(), rows * pieces, kPiece / row_size, copy_piece);
  });
  return padded;
}

/// One product for each group, whose rows are the output pixels.
void plan_direct_conv(OpContext& context, const Spatial& shape, const ConvSlots& slots,
                      const Weights& weights, std::int64_t groups) {
  const Window& window = shape.window;
  const std::int64_t channels = window.channels / groups;
  const std::int64_t columns = shape.outputs / groups;
  Product product = {.gemm = {.rows = shape.output_pixels,
                              .columns = columns,
                              .depth = channels * shape.taps,
                              .result_stride = shape.outputs,
                              .activation = fused_activation(context.op())},
                     .batch = {{groups, channels, 1, columns, columns}},
                     .left = padded_input(context, shape, slots.x),
                     .run_offsets = {0},
                     .weights = weights,
                     .result = slots.result,
                     .bias = slots.bias,
                     .residual = slots.residual};

  Rows& rows = product.gemm.left;
  rows.stride = window.channels;
  rows.run_length = channels;
  std::vector<std::int64_t>& runs = product.run_offsets;
  for (int inner = 0; const WindowAxis& axis : {window.width, window.height, window.depth}) {
    rows.inner_sizes[inner] = axis.output;
    rows.inner_strides[inner++] = checked_mul(rows.stride, axis.stride);
    const std::int64_t tap_stride = checked_mul(rows.stride, axis.dilation);
    const std::size_t count = runs.size();
    if (count == 1 && tap_stride == rows.run_length) {
      rows.run_length *= axis.taps;
    } else {
      for (std::size_t i = 0; i < count * (axis.taps - 1); ++i)
        runs.push_back(runs[i] + tap_stride);
    }
    rows.stride *= padded_size(axis);
  }
  // The rows of a pointwise convolution simply follow one another.
  if (shape.taps == 1 && shape.input_pixels == shape.output_pixels &&
      rows.stride * shape.images == shape.input_pixels * window.channels) {
    rows = {.stride = window.channels};
    runs.clear();
  }
  emit_product(context, std::move(product));
}

void plan_depthwise_conv(OpContext& context, const Spatial& shape, const ConvSlots& slots) {
  const Slot weights = weights_by_tap(context, shape);
  const Activation activation = fused_activation(context.op());
  const Summation summation = summation_of(context.op());
  const std::int64_t pixel_work = shape.taps * shape.outputs;
  context.add_work(checked_mul(pixel_work, shape.output_pixels));
  context.emit([=, convolve = window_kernels().depthwise](const Frame& frame) {
    const Depthwise op = {frame.at(slots.x),
                          frame.at(weights),
                          frame.at(slots.bias),
                          frame.at(slots.residual),
                          activation,
                          frame.at(slots.result),
                          summation};
    parallel_ranges(
        frame.threads(), shape.output_pixels, 32768 / pixel_work,
        [&](std::int64_t begin, std::int64_t end, int) { convolve(shape.window, op, begin, end); });
  });
}

}  // namespace

void plan_conv(OpContext& context) {
  const mil::Op& op = context.op();
  const Spatial shape(context.op());
  const std::int64_t groups = op.integer("groups");
  const bool is_fastest = summation_of(op) == Summation::Fastest;
  if (is_fastest && plan_sliding(context, shape)) return;
  const ConvSlots slots(context, shape, context.input("x", shape.channels_last));
  if (groups > 1 && groups == shape.window.channels && groups == shape.outputs) {
    return plan_depthwise_conv(context, shape, slots);
  }
  const std::int64_t depth = shape.window.channels / groups * shape.taps;
  const std::int64_t columns = shape.outputs / groups;
  const Weights weights(context, op.input("weight"),
                        {depth, columns, 1, depth, groups, columns * depth, shape.taps}, 1);
  if (is_fastest && plan_winograd(context, shape, slots, weights)) return;
  plan_direct_conv(context, shape, slots, weights, groups);
}

}  // namespace aneext::backends::cpu
