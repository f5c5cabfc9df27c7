#include "backends/cpu/kernels/convolution/spatial.hpp"
#include "backends/cpu/kernels/registry.hpp"
#include "backends/cpu/thread_pool.hpp"

namespace aneext::backends::cpu {
namespace {

Pooling pooling_of(const mil::Op& op) {
  if (op.kind == "max_pool") return Pooling::Max;
  if (op.kind == "l2_pool") return Pooling::L2;
  return op.flag("exclude_padding_from_average") ? Pooling::Average : Pooling::AverageWithPadding;
}

}  // namespace

void plan_pool(OpContext& context) {
  const Spatial shape(context.op());
  const Pooling pooling = pooling_of(context.op());
  const Slot x = context.input("x", shape.channels_last);
  const Slot result = context.output(0, shape.channels_last);
  const std::int64_t pixel_work = checked_mul(shape.taps, shape.outputs);
  context.add_work(checked_mul(pixel_work, shape.output_pixels));
  context.emit([=, pool = window_kernels().pool](const Frame& frame) {
    parallel_ranges(frame.threads(), shape.output_pixels, 32768 / pixel_work,
                    [&](std::int64_t begin, std::int64_t end, int) {
                      pool(shape.window, pooling, frame.at(x), frame.at(result), begin, end);
                    });
  });
}

}  // namespace aneext::backends::cpu
