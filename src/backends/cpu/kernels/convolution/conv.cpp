#include <algorithm>
#include <utility>
#include <vector>

#include "backends/cpu/kernels/convolution/spatial.hpp"
#include "backends/cpu/kernels/matmul/product.hpp"
#include "backends/cpu/kernels/registry.hpp"
#include "backends/cpu/microkernels/winograd.hpp"
#include "backends/cpu/thread_pool.hpp"

namespace aneext::backends::cpu {
namespace {

/// A convolution's tensors, channels-last.
struct ConvSlots {
  Slot x;
  Slot bias;
  Slot residual;
  Slot result;
};

std::int64_t padded_size(const WindowAxis& axis) { return axis.before + axis.input + axis.after; }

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
  emit_product(context, std::move(product));
}

void plan_depthwise_conv(OpContext& context, const Spatial& shape, const ConvSlots& slots) {
  AxisOrder taps_first = shape.channels_last;
  std::rotate(taps_first.begin(), taps_first.begin() + 1, taps_first.end());
  const Slot weights = context.input("weight", taps_first);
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

bool suits_winograd(const Spatial& shape, PanelFormat format) {
  const auto fits = [](const WindowAxis& axis) {
    return axis.taps == 3 && axis.stride == 1 && axis.dilation == 1 && axis.output >= 3;
  };
  const Window& window = shape.window;
  return (format == PanelFormat::Float || format == PanelFormat::Half) && fits(window.height) &&
         fits(window.width) && window.depth.taps == 1 && padded_size(window.depth) == 1 &&
         window.channels >= 32 && window.channels % 16 == 0 && shape.outputs >= 16 &&
         shape.output_pixels >= 36;
}

void plan_winograd_conv(OpContext& context, const Spatial& shape, const ConvSlots& slots,
                        const Weights& weights) {
  const WinogradKernels kernels = winograd_kernels();
  const Winograd sizes = {.window = shape.window,
                          .images = shape.images,
                          .outputs = shape.outputs,
                          .activation = fused_activation(context.op())};
  const WinogradSplit split = kernels.split(sizes);
  const std::int64_t panels = ceil_div(shape.outputs, kPanelWidth);
  // With enough groups each worker takes its own; otherwise the workers share each group in turn.
  const std::int64_t threads = context.threads();
  const bool apart = split.groups % threads == 0 || split.groups >= 4 * threads;
  const WorkerSlot transformed = apart ? context.worker_scratch(split.group_bytes)
                                       : WorkerSlot{context.scratch(split.group_bytes), 0};
  const WorkerSlot scratch = context.worker_scratch(split.scratch_bytes);
  context.add_work(checked_mul(split.tiles * 36 * shape.outputs, shape.window.channels));

  context.emit([=](const Frame& frame) {
    Winograd op = sizes;
    op.x = frame.at(slots.x);
    op.weights = weights.at(frame);
    op.bias = frame.at(slots.bias);
    op.residual = frame.at(slots.residual);
    op.result = frame.at(slots.result);
    const int sharing = apart ? 1 : frame.threads();
    parallel_for(apart ? frame.threads() : 1, split.groups, [&](std::int64_t group, int owner) {
      float* const input = frame.at(transformed, owner);
      const std::int64_t first = group * split.group_tiles;
      parallel_for(
          sharing, std::min(split.group_tiles, split.tiles - first),
          [&](std::int64_t tile, int) { kernels.transform(op, split, first + tile, input); });
      parallel_for(sharing, panels, [&](std::int64_t panel, int helper) {
        kernels.convolve(op, split, group, panel, input, frame.at(scratch, owner + helper));
      });
    });
  });
}

}  // namespace

void plan_conv(OpContext& context) {
  const mil::Op& op = context.op();
  const Spatial shape(context);
  const std::int64_t groups = op.integer("groups");
  const ConvSlots slots = {context.input("x", shape.channels_last), context.input("bias"),
                           context.input("residual", shape.channels_last),
                           context.output(0, shape.channels_last)};
  if (groups > 1 && groups == shape.window.channels && groups == shape.outputs) {
    return plan_depthwise_conv(context, shape, slots);
  }
  const std::int64_t depth = shape.window.channels / groups * shape.taps;
  const std::int64_t columns = shape.outputs / groups;
  const Weights weights(context, op.input("weight"),
                        {depth, columns, 1, depth, groups, columns * depth, shape.taps}, 1);
  if (summation_of(op) == Summation::Fastest && groups == 1 &&
      suits_winograd(shape, weights.format().format)) {
    return plan_winograd_conv(context, shape, slots, weights);
  }
  plan_direct_conv(context, shape, slots, weights, groups);
}

}  // namespace aneext::backends::cpu
