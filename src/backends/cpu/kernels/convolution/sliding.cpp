#include "backends/cpu/kernels/convolution/sliding.hpp"

#include <algorithm>

#include "backends/cpu/kernels/matmul/product.hpp"
#include "backends/cpu/microkernels/sliding.hpp"
#include "backends/cpu/plan/strides.hpp"
#include "backends/cpu/thread_pool.hpp"

namespace aneext::backends::cpu {
namespace {

// In floats. A smaller image stays in the second-level cache anyway, and so does a band.
constexpr std::int64_t kMinExpandedImage = 1 << 18;
constexpr std::int64_t kBandSize = 1 << 16;

Sliding sizes_of(const mil::Op& op, const Spatial& shape) {
  return {.window = shape.window,
          .outputs = shape.outputs,
          .groups = op.integer("groups"),
          .activation = fused_activation(op)};
}

Sliding with_slots(Sliding op, Slot weights, const ConvSlots& slots, const Frame& frame) {
  op.x = frame.at(slots.x);
  op.weights = frame.at(weights);
  op.bias = frame.at(slots.bias);
  op.residual = frame.at(slots.residual);
  op.result = frame.at(slots.result);
  return op;
}

/// Computes some rows of one image, keeping the rows of `expansion`'s result that they need.
struct Bands {
  Sliding conv;
  Gemm expansion;  ///< Its result is the band, with room for `band_rows` rows.
  std::int64_t band_rows;
  float* scratch;

  void run(std::int64_t image, std::int64_t begin, std::int64_t end) const {
    const WindowAxis& height = conv.window.height;
    const std::int64_t width = conv.window.width.input;
    const std::int64_t row_size = width * conv.window.channels;
    const std::int64_t step = (band_rows - height.taps) / height.stride + 1;
    float* const band = expansion.result;
    std::int64_t top = 0;
    std::int64_t bottom = 0;
    for (std::int64_t row = begin; row < end; row += step) {
      const std::int64_t count = std::min(step, end - row);
      const std::int64_t origin = row * height.stride - height.before;
      const std::int64_t first = std::max<std::int64_t>(origin, 0);
      const std::int64_t fresh = std::max(first, bottom);
      if (first > top && first < bottom) {
        std::copy(band + (first - top) * row_size, band + (bottom - top) * row_size, band);
      }
      top = first;
      bottom = std::min(origin + (count - 1) * height.stride + height.taps, height.input);

      Gemm gemm = expansion;
      gemm.rows = (bottom - fresh) * width;
      gemm.left.data += (image * height.input + fresh) * width * gemm.depth;
      gemm.result += (fresh - top) * row_size;
      if (gemm.rows > 0) gemm_kernels().run(gemm, {}, 0, scratch);

      Sliding part = conv;
      part.window.height = {bottom - top, count, height.taps, height.stride, 1, top - origin};
      part.x = band;
      part.row_stride = row_size;
      part.pixel_stride = conv.window.channels;
      const std::int64_t at =
          (image * height.output + row) * conv.window.width.output * conv.outputs;
      part.result += at;
      if (part.residual != nullptr) part.residual += at;
      sliding_kernels().convolve(part, 0, count * sliding_kernels().runs_in_row(part));
    }
  }
};

void plan_with_expansion(OpContext& context, const Spatial& shape, const Sliding& sizes) {
  const mil::Op& op = context.op();
  const Window& window = shape.window;
  const std::int64_t depth = op.shape("x")[1];
  const Weights expansion(context, op.input("expansion"), {depth, window.channels, 1, depth}, 1);
  const Slot bias = context.input("expansion_bias");
  const Slot weights = weights_by_tap(context, shape);
  const ConvSlots slots(context, shape, context.input("x", shape.channels_last));
  const std::int64_t row_size = window.width.input * window.channels;
  const std::int64_t band_rows = std::max(window.height.taps + 1, kBandSize / row_size);
  const Gemm gemm = {.rows = band_rows * window.width.input,
                     .columns = window.channels,
                     .depth = depth,
                     .left = {.stride = depth},
                     .packed = true,
                     .panels = expansion.format(),
                     .result_stride = window.channels,
                     .activation = fused_activation(op, "expansion_activation")};
  const WorkerSlot band = context.worker_scratch(checked_mul(band_rows * row_size, sizeof(float)));
  const WorkerSlot scratch = context.worker_scratch(gemm_kernels().split(gemm, 1).scratch_bytes);
  context.add_work(checked_mul(shape.input_pixels * window.channels, depth));
  // Each part computes the rows that it shares with the next one again.
  const std::int64_t parts = ceil_div(context.threads(), shape.images);
  context.emit([=](const Frame& frame) {
    parallel_for(frame.threads(), shape.images * parts, [&](std::int64_t task, int worker) {
      Bands bands = {with_slots(sizes, weights, slots, frame), gemm, band_rows,
                     frame.at(scratch, worker)};
      bands.expansion.left.data = frame.at(slots.x);
      bands.expansion.panels = expansion.at(frame);
      bands.expansion.bias = frame.at(bias);
      bands.expansion.result = frame.at(band, worker);
      const std::int64_t rows = shape.window.height.output;
      bands.run(task / parts, task % parts * rows / parts, (task % parts + 1) * rows / parts);
    });
  });
}

}  // namespace

bool suits_expansion(const mil::Op& conv) {
  if (element_count(conv.shape("x")) == 0 || element_count(conv.results[0]->type.shape) == 0)
    return false;
  const Spatial shape(conv);
  const WindowAxis& height = shape.window.height;
  const std::int64_t row_size = shape.window.width.input * shape.window.channels;
  return !uses_blas() && sliding_kernels().runs_in_row(sizes_of(conv, shape)) > 0 &&
         height.dilation == 1 && std::max(height.before, height.after) < height.taps &&
         height.output >= 4 * height.taps && height.input * row_size >= kMinExpandedImage &&
         height.taps * row_size <= 2 * kBandSize;
}

bool plan_sliding(OpContext& context, const Spatial& shape) {
  const SlidingKernels kernels = sliding_kernels();
  Sliding sizes = sizes_of(context.op(), shape);
  const std::int64_t runs_in_row = kernels.runs_in_row(sizes);
  if (runs_in_row == 0) return false;
  const std::int64_t work = checked_mul(shape.output_pixels * shape.outputs,
                                        shape.taps * shape.window.channels / sizes.groups);
  context.add_work(work);
  if (context.op().has("expansion")) {
    plan_with_expansion(context, shape, sizes);
    return true;
  }
  // An image's few planes are read where they lie.
  const Strided x = shape.window.channels <= 4 && sizes.groups == 1
                        ? context.view("x")
                        : Strided{context.input("x", shape.channels_last),
                                  strides_in_order(context.op().shape("x"), shape.channels_last)};
  sizes.image_stride = x.strides[0];
  sizes.channel_stride = x.strides[1];
  sizes.row_stride = x.strides[x.strides.size() - 2];
  sizes.pixel_stride = x.strides.back();
  const Slot weights = weights_by_tap(context, shape);
  const ConvSlots slots(context, shape, x.slot);
  const std::int64_t runs = shape.output_pixels / shape.window.width.output * runs_in_row;
  context.emit([=](const Frame& frame) {
    const Sliding op = with_slots(sizes, weights, slots, frame);
    parallel_ranges(
        frame.threads(), runs, 65536 / (work / runs + 1),
        [&](std::int64_t begin, std::int64_t end, int) { kernels.convolve(op, begin, end); });
  });
  return true;
}

}  // namespace aneext::backends::cpu
