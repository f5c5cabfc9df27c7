#include "core/limits.hpp"
#include "mil/ops/schema.hpp"

namespace aneext::mil::ops {
namespace {

std::int64_t block_size_of(const Op& op) {
  return at_least(op, find_op(op.kind)->parameters[1].name, 1);
}

Types infer_to_space(const Op& op) {
  const Shape& x = ranked(op, "x", 4);
  const std::int64_t block = block_size_of(op);
  return like_x(op, {x[0], dim_quotient(x[1], block * block, "the channel count"),
                     dim_product(x[2], block), dim_product(x[3], block)});
}

Types infer_to_depth(const Op& op) {
  const Shape& x = ranked(op, "x", 4);
  const std::int64_t block = block_size_of(op);
  return like_x(op,
                {x[0], dim_product(x[1], block * block), dim_quotient(x[2], block, "the height"),
                 dim_quotient(x[3], block, "the width")});
}

std::int64_t cropped(std::int64_t dim, std::int64_t before, std::int64_t after) {
  if (dim == kFreeDim) return dim;
  if (before + after > dim) fail("cannot crop ", before, " and ", after, " from an axis of ", dim);
  return dim - before - after;
}

Types infer_space_to_batch(const Op& op) {
  const Shape& x = ranked(op, "x", 4);
  const Shape block = integer_list(op, "block_shape", 2, 1);
  const Shape pad = integer_list(op, "paddings", 4, 0);
  return like_x(op, {dim_product(x[0], block[0] * block[1]), x[1],
                     dim_quotient(dim_sum(x[2], pad[0] + pad[1]), block[0], "the padded height"),
                     dim_quotient(dim_sum(x[3], pad[2] + pad[3]), block[1], "the padded width")});
}

Types infer_batch_to_space(const Op& op) {
  const Shape& x = ranked(op, "x", 4);
  const Shape block = integer_list(op, "block_shape", 2, 1);
  const Shape crops = integer_list(op, "crops", 4, 0);
  return like_x(op, {dim_quotient(x[0], block[0] * block[1], "the batch"), x[1],
                     cropped(dim_product(x[2], block[0]), crops[0], crops[1]),
                     cropped(dim_product(x[3], block[1]), crops[2], crops[3])});
}

Types infer_crop(const Op& op) {
  Shape shape = ranked(op, "x", 3, limits::kRank);
  std::size_t axis = shape.size() - 2;
  for (const char* name : {"crop_height", "crop_width"}) {
    const Shape crop = integer_list(op, name, 2, 0);
    shape[axis] = cropped(shape[axis], crop[0], crop[1]);
    ++axis;
  }
  return like_x(op, shape);
}

Types infer_sliding_windows(const Op& op) {
  Shape shape = op.shape("x");
  const std::size_t axis = axis_of(op);
  const std::int64_t size = at_least(op, "size", 1);
  const std::int64_t stride = at_least(op, "stride", 1);
  if (shape[axis] != kFreeDim) {
    if (size > shape[axis]) fail("a window of ", size, " does not fit an axis of ", shape[axis]);
    shape[axis] = (shape[axis] - size) / stride + 1;
  }
  return like_x(op, with_axis(shape, axis + 1, size));
}

Types infer_reverse_sequence(const Op& op) {
  const Shape& x = op.shape("x");
  distinct_axes({op.integer("seq_axis"), op.integer("batch_axis")}, x.size());
  expect_shape(op, "lengths", {x[normalize_axis(op.integer("batch_axis"), x.size())]});
  return same_as_x(op);
}

Types infer_band_part(const Op& op) { return like_x(op, ranked(op, "x", 2, limits::kRank)); }

}  // namespace

void add_rearranging_ops(Table& table) {
  constexpr Parameter kX = data("x", Tensor);
  constexpr Parameter kBlock = sizes("block_shape");
  table.add("depth_to_space", Spatial | MovesData, range::of_data, {kX, size("block_size")},
            infer_to_space);
  table.add("pixel_shuffle", Spatial | MovesData, range::of_data, {kX, size("upscale_factor")},
            infer_to_space);
  table.add("space_to_depth", Spatial | MovesData, range::of_data, {kX, size("block_size")},
            infer_to_depth);
  table.add("pixel_unshuffle", Spatial | MovesData, range::of_data, {kX, size("downscale_factor")},
            infer_to_depth);
  table.add("space_to_batch", Spatial, range::of_data_or_zero, {kX, kBlock, sizes("paddings")},
            infer_space_to_batch);
  table.add("batch_to_space", Spatial | MovesData, range::of_data, {kX, kBlock, sizes("crops")},
            infer_batch_to_space);
  table.add("crop", Spatial | MovesData, range::of_data,
            {kX, sizes("crop_height"), sizes("crop_width")}, infer_crop);
  table.add("sliding_windows", MovesData, range::of_data,
            {kX, size("axis"), size("size"), size("stride", 1)}, infer_sliding_windows);
  table.add(
      "reverse_sequence", WithinData, range::of_data,
      {kX, indices("lengths"), option("seq_axis", Integer, 0), option("batch_axis", Integer, 0)},
      infer_reverse_sequence);
  table.add("band_part", WithinData, range::of_data_or_zero,
            {kX, scalar("lower", Integer, Index, -1), scalar("upper", Integer, Index, -1)},
            infer_band_part);
}

}  // namespace aneext::mil::ops
