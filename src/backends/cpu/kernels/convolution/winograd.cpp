#include "backends/cpu/kernels/convolution/winograd.hpp"

#include <algorithm>

#include "backends/cpu/kernels/matmul/product.hpp"
#include "backends/cpu/microkernels/winograd.hpp"
#include "backends/cpu/thread_pool.hpp"

namespace aneext::backends::cpu {
namespace {

Winograd bound(Winograd op, const ConvSlots& slots, const Weights& weights, const Frame& frame,
               std::int64_t group) {
  const std::int64_t first = group * op.outputs;
  op.x = frame.at(slots.x) + group * op.window.channels;
  op.weights = weights.at(frame, group);
  if (slots.bias) op.bias = frame.at(slots.bias) + first;
  if (slots.residual) op.residual = frame.at(slots.residual) + first;
  op.result = frame.at(slots.result) + first;
  return op;
}

void plan_image(OpContext& context, const Winograd& sizes, const ConvSlots& slots,
                const Weights& weights) {
  const WinogradKernels kernels = winograd_kernels();
  const WinogradSplit split = kernels.split(sizes);
  const std::int64_t panels = ceil_div(sizes.outputs, kPanelWidth);
  // With enough groups each worker takes its own; otherwise the workers share each group in turn.
  const std::int64_t threads = context.threads();
  const std::int64_t tasks = split.groups * sizes.channel_groups;
  const bool apart = tasks % threads == 0 || tasks >= 4 * threads;
  const WorkerSlot transformed = apart ? context.worker_scratch(split.group_bytes)
                                       : WorkerSlot{context.scratch(split.group_bytes), 0};
  const WorkerSlot scratch = context.worker_scratch(split.scratch_bytes);
  context.add_work(
      checked_mul(split.tiles * 36 * sizes.outputs * sizes.channel_groups, sizes.window.channels));

  context.emit([=](const Frame& frame) {
    const int sharing = apart ? 1 : frame.threads();
    parallel_for(apart ? frame.threads() : 1, tasks, [&](std::int64_t task, int owner) {
      const Winograd op = bound(sizes, slots, weights, frame, task % sizes.channel_groups);
      const std::int64_t group = task / sizes.channel_groups;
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

void plan_signal(OpContext& context, const Winograd& sizes, const ConvSlots& slots,
                 const Weights& weights) {
  const Winograd1dKernels kernels = winograd_1d_kernels();
  const GemmSplit split = kernels.split(sizes, context.threads());
  const WorkerSlot scratch = context.worker_scratch(split.scratch_bytes);
  const Window& window = sizes.window;
  context.add_work(
      checked_mul(sizes.images * window.width.output * sizes.outputs * sizes.channel_groups,
                  window.channels * window.width.taps / 2));
  context.emit([=](const Frame& frame) {
    parallel_for(
        frame.threads(), split.tasks * sizes.channel_groups, [&](std::int64_t task, int worker) {
          const Winograd op = bound(sizes, slots, weights, frame, task % sizes.channel_groups);
          kernels.convolve(op, split, task / sizes.channel_groups, frame.at(scratch, worker));
        });
  });
}

bool suits_image(const WindowAxis& axis) {
  return axis.taps == 3 && axis.stride == 1 && axis.dilation == 1 && axis.output >= 3;
}

bool suits_signal(const WindowAxis& axis) {
  return axis.taps >= 3 && axis.stride == 1 && axis.output >= 40 &&
         axis.output / axis.dilation >= 16;
}

}  // namespace

bool plan_winograd(OpContext& context, const Spatial& shape, const ConvSlots& slots,
                   const Weights& weights) {
  const std::int64_t groups = context.op().integer("groups");
  Window window = shape.window;
  window.channels /= groups;
  const PanelFormat format = weights.format().format;
  if (uses_blas() || (format != PanelFormat::Float && format != PanelFormat::Half) ||
      padded_size(window.depth) != 1 || window.channels < 32 || window.channels % 16 != 0 ||
      shape.outputs / groups < 16 || shape.output_pixels < 36) {
    return false;
  }
  const Winograd sizes = {.window = window,
                          .images = shape.images,
                          .outputs = shape.outputs / groups,
                          .activation = fused_activation(context.op()),
                          .channel_groups = groups};
  if (suits_image(window.height) && suits_image(window.width)) {
    plan_image(context, sizes, slots, weights);
    return true;
  }
  if (padded_size(window.height) != 1 || !suits_signal(window.width)) return false;
  plan_signal(context, sizes, slots, weights);
  return true;
}

}  // namespace aneext::backends::cpu
