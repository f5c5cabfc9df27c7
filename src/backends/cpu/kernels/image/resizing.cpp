#include <algorithm>
#include <cmath>
#include <vector>

#include "backends/cpu/kernels/around_axis.hpp"
#include "backends/cpu/kernels/image/sampling.hpp"
#include "backends/cpu/kernels/registry.hpp"
#include "backends/cpu/thread_pool.hpp"
#include "core/dtype.hpp"
#include "core/text.hpp"

namespace aneext::backends::cpu {
namespace {

struct Interpolation {
  Sampling sampling;
  bool linear;
};

Interpolation interpolation_of(const mil::Op& op) {
  if (op.kind == "upsample_nearest_neighbor") return {Sampling::Default, false};
  if (op.kind == "resize_nearest_neighbor") return {Sampling::Unalign, false};
  if (op.kind == "upsample_bilinear") {
    if (op.flag("align_corners")) return {Sampling::StrictAlign, true};
    const bool centred = !op.has("half_pixel_centers") || op.flag("half_pixel_centers");
    return {centred ? Sampling::Unalign : Sampling::Default, true};
  }
  const Sampling sampling = sampling_named(op.text("sampling_mode"));
  const bool linear = !op.has("interpolation_mode") || op.text("interpolation_mode") == "LINEAR";
  // By default the nearest neighbour is that of `resize_nearest_neighbor`, which `resize` replaces.
  return {!linear && sampling == Sampling::Default ? Sampling::Unalign : sampling, linear};
}

/// A point between the pixel `low` and the next.
struct ResizeTap {
  std::int64_t low;
  float fraction;
};

std::vector<ResizeTap> resize_taps(Interpolation how, std::int64_t from, std::int64_t to) {
  std::vector<ResizeTap> taps;
  taps.reserve(static_cast<std::size_t>(to));
  const double bias = how.linear || how.sampling == Sampling::Default ? 0 : 0.5;
  for (std::int64_t i = 0; i < to; ++i) {
    const double position = sample_position(how.sampling, i, to, static_cast<double>(from - 1));
    const double low = std::floor(position + bias);
    taps.push_back(
        {static_cast<std::int64_t>(low), how.linear ? static_cast<float>(position - low) : 0.0F});
  }
  return taps;
}

// A pixel of weight 0 is not read: it can be past the end, or infinite.
void blend_rows(const float* low, float fraction, std::int64_t count, float* __restrict out) {
  if (fraction == 0) {
    for (std::int64_t i = 0; i < count; ++i) out[i] = low[i];
    return;
  }
  for (std::int64_t i = 0; i < count; ++i)
    out[i] = low[i] * (1 - fraction) + low[count + i] * fraction;
}

void emit_axis_resize(OpContext& context, Slot x, Slot y, AroundAxis lanes,
                      const std::vector<ResizeTap>& taps) {
  context.emit([=](const Frame& frame) {
    const std::int64_t size = std::ssize(taps);
    parallel_ranges(
        frame.threads(), lanes.outer * size, grain_for(lanes.inner),
        [&](std::int64_t begin, std::int64_t end, int) {
          float* out = frame.at(y) + begin * lanes.inner;
          for (std::int64_t outer = begin / size; outer * size < end; ++outer) {
            const float* in = frame.at(x) + outer * lanes.size * lanes.inner;
            const ResizeTap* tap = &taps[std::max<std::int64_t>(begin - outer * size, 0)];
            const ResizeTap* const last = taps.data() + std::min(end - outer * size, size);
            for (; lanes.inner == 1 && tap != last; ++tap) {
              blend_rows(in + tap->low, tap->fraction, 1, out++);
            }
            for (; tap != last; ++tap, out += lanes.inner) {
              blend_rows(in + tap->low * lanes.inner, tap->fraction, lanes.inner, out);
            }
          }
        });
  });
}

// One pass for each axis that changes, the last first, in the order in which the operand lies.
void plan_resize(OpContext& context) {
  const mil::Op& op = context.op();
  Shape shape = op.shape("x");
  Shape target = context.output_shape();
  const Interpolation how = interpolation_of(op);
  if (how.linear && !is_float(op.type("x").dtype))
    fail("linear interpolation of ", op.type("x").dtype, " is not supported");
  std::size_t first =
      shape.size() -
      (op.has("resized_dims") ? static_cast<std::size_t>(op.integer("resized_dims")) : 2);
  std::size_t last = shape.size();
  if (first == last) {
    context.alias(0, op.input("x"));
    return;
  }
  AxisOrder order;
  if (shape.size() == 4 && first == 2 && !context.lies_in(op.input("x"), {}) &&
      context.lies_in(op.input("x"), {0, 2, 3, 1})) {
    order = {0, 2, 3, 1};
    for (Shape* dims : {&shape, &target})
      std::rotate(dims->begin() + 1, dims->begin() + 2, dims->end());
    --first;
    --last;
  }
  Slot from = context.input("x", order);
  const Slot y = context.output(0, order);
  for (std::size_t axis = last; axis-- > first;) {
    const AroundAxis lanes(shape, axis);
    shape[axis] = target[axis];
    const Slot to = axis == first ? y : context.scratch(byte_size(DType::Float32, shape));
    emit_axis_resize(context, from, to, lanes, resize_taps(how, lanes.size, shape[axis]));
    from = to;
  }
}

}  // namespace

void add_resizing_kernels(KernelTable& table) {
  for (const char* kind : {"resize", "resize_bilinear", "resize_nearest_neighbor",
                           "upsample_bilinear", "upsample_nearest_neighbor"}) {
    table[kind] = plan_resize;
  }
}

}  // namespace aneext::backends::cpu
