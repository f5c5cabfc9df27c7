#include <algorithm>

#include "backends/convert.hpp"
#include "backends/cpu/kernels/around_axis.hpp"
#include "backends/cpu/kernels/registry.hpp"
#include "core/text.hpp"
#include "mil/ops/axes.hpp"

namespace aneext::backends::cpu {
namespace {

/// Makes the result a copy of `source` walked in `shape`, with strides in elements.
void emit_walk(OpContext& context, Slot source, const Shape& shape, Shape strides) {
  for (std::int64_t& stride : strides) stride *= 4;
  const Conversion copy(shape, DType::Int32, strides, DType::Int32, dense_strides(shape, 4));
  const Slot y = context.output();
  context.emit([=](const Frame& frame) { copy.run(frame.at(source), frame.at(y)); });
}

// The channels of the deep tensor count [block row, block column, channel] in `depth_to_space` and
// its inverse, and [channel, block row, block column] in the pixel shuffles.
void plan_to_space(OpContext& context) {
  const Shape& deep = context.op().shape("x");
  const std::int64_t channels = context.output_shape()[1];
  const std::int64_t block = context.output_shape()[2] / deep[2];
  const bool shuffle = context.op().kind == "pixel_shuffle";
  const Strided x = context.view("x");
  const Shape& s = x.strides;
  const std::int64_t column = shuffle ? s[1] : channels * s[1];
  emit_walk(context, x.slot, {deep[0], channels, deep[2], block, deep[3], block},
            {s[0], shuffle ? block * block * s[1] : s[1], s[2], block * column, s[3], column});
}

void plan_to_depth(OpContext& context) {
  const Shape& wide = context.op().shape("x");
  const Shape& deep = context.output_shape();
  const std::int64_t block = wide[2] / deep[2];
  const Strided x = context.view("x");
  const Shape& s = x.strides;
  Shape shape = {wide[0], wide[1], block, block, deep[2], deep[3]};
  Shape strides = {s[0], s[1], s[2], s[3], block * s[2], block * s[3]};
  if (context.op().kind == "space_to_depth") {
    for (Shape* axes : {&shape, &strides})
      std::rotate(axes->begin() + 1, axes->begin() + 2, axes->begin() + 4);
  }
  emit_walk(context, x.slot, shape, strides);
}

void plan_crop(OpContext& context) {
  const mil::Op& op = context.op();
  Strided x = context.view("x");
  x.slot.offset += 4 * (op.integers("crop_height")[0] * x.strides[x.strides.size() - 2] +
                        op.integers("crop_width")[0] * x.strides.back());
  emit_walk(context, x.slot, context.output_shape(), x.strides);
}

void plan_sliding_windows(OpContext& context) {
  const std::size_t axis = mil::axis_of(context.op());
  Strided x = context.view("x");
  const std::int64_t step =
      context.output_shape()[axis] > 1 ? x.strides[axis] * context.op().integer("stride") : 0;
  x.strides.insert(x.strides.begin() + static_cast<std::ptrdiff_t>(axis), step);
  emit_walk(context, x.slot, context.output_shape(), x.strides);
}

// Walks the batched tensor, whose batch counts [block row, block column, image].
void plan_batch_blocks(OpContext& context) {
  const mil::Op& op = context.op();
  const bool to_batch = op.kind == "space_to_batch";
  const Shape space = to_batch ? op.shape("x") : context.output_shape();
  const Shape batch = to_batch ? context.output_shape() : op.shape("x");
  const Shape block = op.integers("block_shape");
  const Shape margins = op.integers(to_batch ? "paddings" : "crops");
  const Slot x = context.input("x");
  const Slot y = context.output();
  context.emit([=](const Frame& frame) {
    const auto* in = frame.at<std::uint32_t>(x);
    auto* out = frame.at<std::uint32_t>(y);
    const std::int64_t planes = space[0] * space[1];
    for (std::int64_t line = 0; line < batch[0] * batch[1] * batch[2]; ++line) {
      const std::int64_t plane = line / batch[2];
      const std::int64_t row = line % batch[2] * block[0] + plane / planes / block[1] - margins[0];
      std::int64_t column = plane / planes % block[1] - margins[2];
      for (std::int64_t at = line * batch[3]; at < (line + 1) * batch[3];
           ++at, column += block[1]) {
        if (row < 0 || row >= space[2] || column < 0 || column >= space[3]) {
          if (to_batch) out[at] = 0;
          continue;
        }
        const std::int64_t pixel = (plane % planes * space[2] + row) * space[3] + column;
        out[to_batch ? at : pixel] = in[to_batch ? pixel : at];
      }
    }
  });
}

void plan_reverse_sequence(OpContext& context) {
  const mil::Op& op = context.op();
  const Shape& shape = op.shape("x");
  const AroundAxis sequence(shape, normalize_axis(op.integer("seq_axis"), shape.size()));
  const AroundAxis batch(shape, normalize_axis(op.integer("batch_axis"), shape.size()));
  const std::int64_t count = element_count(shape);
  const std::int64_t run = std::min(sequence.inner, batch.inner);
  const Slot x = context.input("x");
  const Slot lengths = context.input("lengths");
  const Slot y = context.output();
  context.emit([=](const Frame& frame) {
    for (std::int64_t at = 0; at < count; at += run) {
      const std::int64_t length = frame.at<std::int32_t>(lengths)[at / batch.inner % batch.size];
      if (length < 0 || length > sequence.size) {
        fail<InputError>("the length ", length, " is out of range for a sequence of ",
                         sequence.size);
      }
      const std::int64_t step = at / sequence.inner % sequence.size;
      const std::int64_t shift = step < length ? (length - 1 - 2 * step) * sequence.inner : 0;
      std::copy_n(frame.at<std::uint32_t>(x) + at + shift, run, frame.at<std::uint32_t>(y) + at);
    }
  });
}

void plan_band_part(OpContext& context) {
  const AroundAxis matrices(context.output_shape(), context.output_shape().size() - 2);
  const std::int64_t width = matrices.inner;
  const std::int64_t lower = context.op().integer("lower");
  const std::int64_t upper = std::min(context.op().integer("upper"), width);
  const Slot x = context.input("x");
  const Slot y = context.output();
  context.emit([=](const Frame& frame) {
    for (std::int64_t line = 0; line < matrices.outer * matrices.size; ++line) {
      const std::int64_t row = line % matrices.size;
      const std::int64_t begin = lower < 0 ? 0 : std::clamp<std::int64_t>(row - lower, 0, width);
      const std::int64_t end = upper < 0 ? width : std::min(row + upper + 1, width);
      const std::uint32_t* in = frame.at<std::uint32_t>(x) + line * width;
      std::uint32_t* out = frame.at<std::uint32_t>(y) + line * width;
      std::fill_n(out, width, 0U);
      std::copy(in + begin, in + end, out + begin);
    }
  });
}

}  // namespace

void add_rearranging_kernels(KernelTable& table) {
  table["band_part"] = plan_band_part;
  table["batch_to_space"] = plan_batch_blocks;
  table["crop"] = plan_crop;
  table["depth_to_space"] = plan_to_space;
  table["pixel_shuffle"] = plan_to_space;
  table["pixel_unshuffle"] = plan_to_depth;
  table["reverse_sequence"] = plan_reverse_sequence;
  table["sliding_windows"] = plan_sliding_windows;
  table["space_to_batch"] = plan_batch_blocks;
  table["space_to_depth"] = plan_to_depth;
}

}  // namespace aneext::backends::cpu
