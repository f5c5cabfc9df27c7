#include <cmath>

#include "core/limits.hpp"
#include "mil/ops/schema.hpp"

namespace aneext::mil::ops {
namespace {

const Shape& image_shape(const Op& op, std::size_t least, std::size_t most) {
  const Shape& x = ranked(op, "x", least, most);
  if (x[x.size() - 2] == 0 || x.back() == 0) fail("the image ", x, " is empty");
  return x;
}

void expect_sampling_mode(const Op& op) {
  expect_choice(
      op, "sampling_mode",
      {"DEFAULT", "STRICT_ALIGN_CORNERS", "ALIGN_CORNERS", "UNALIGN_CORNERS", "OFFSET_CORNERS"});
}

Types infer_resize_2d(const Op& op) {
  expect_sampling_mode(op);
  Shape shape = image_shape(op, 3, limits::kRank);
  shape[shape.size() - 2] = size_argument(op, "target_size_height", 1);
  shape.back() = size_argument(op, "target_size_width", 1);
  return like_x(op, shape);
}

std::int64_t upsampled(const Op& op, std::int64_t dim, std::string_view factor) {
  if (dim == kFreeDim || op.known(factor) == nullptr) return kFreeDim;
  // In fp32, where 10 * 0.7 is 7, as the author of such a factor means.
  const float size = std::floor(static_cast<float>(dim) * static_cast<float>(op.number(factor)));
  if (!(size >= 1 && size < 0x1p31F))
    fail("cannot scale an axis of ", dim, " by ", op.number(factor));
  return static_cast<std::int64_t>(size);
}

Types infer_upsample(const Op& op) {
  Shape shape = image_shape(op, 3, limits::kRank);
  shape[shape.size() - 2] = upsampled(op, shape[shape.size() - 2], "scale_factor_height");
  shape.back() = upsampled(op, shape.back(), "scale_factor_width");
  return like_x(op, shape);
}

Types infer_resize(const Op& op) {
  expect_sampling_mode(op);
  expect_choice(op, "interpolation_mode", {"LINEAR", "NEAREST_NEIGHBOR"});
  Shape shape = op.shape("x");
  const std::size_t length = vector_length(op, "shape");
  const auto resized = static_cast<std::size_t>(at_least(op, "resized_dims", 0));
  if (resized > length || resized > shape.size()) {
    fail("\"resized_dims\" is ", resized, ", more than x or \"shape\" has");
  }
  const Shape target = size_list(op, "shape", length, 0);
  for (std::size_t back = 1; back <= resized; ++back) {
    std::int64_t& dim = shape[shape.size() - back];
    if (dim == 0) fail("an empty axis cannot be resized");
    if (target[length - back] != 0) dim = target[length - back];
  }
  return like_x(op, shape);
}

Types infer_crop_resize(const Op& op) {
  expect_sampling_mode(op);
  expect_choice(op, "box_coordinate_mode",
                {"CORNERS_HEIGHT_FIRST", "CORNERS_WIDTH_FIRST", "CENTER_SIZE_HEIGHT_FIRST",
                 "CENTER_SIZE_WIDTH_FIRST"});
  const Shape& x = image_shape(op, 4, 4);
  const std::int64_t height = size_argument(op, "target_height", 1);
  const std::int64_t width = size_argument(op, "target_width", 1);
  if (op.has("roi") == op.has("boxes")) fail("it needs \"boxes\" or, before ios17, \"roi\"");
  if (op.has("roi")) {
    const Shape& roi = ranked(op, "roi", 5);
    const bool indexed = roi[2] == 5;
    expect_shape(op, "roi", {kFreeDim, 1, indexed ? 5 : 4, 1, 1});
    return like_x(op, {roi[0], indexed ? 1 : x[0], x[1], height, width});
  }
  expect_shape(op, "boxes", {kFreeDim, 4});
  const std::int64_t boxes = op.shape("boxes")[0];
  expect_shape(op, "box_indices", {boxes});
  if (!op.has("box_indices") && x[0] != kFreeDim && boxes > x[0]) {
    fail("with more boxes than images, it needs \"box_indices\"");
  }
  return like_x(op, {boxes, x[1], height, width});
}

void expect_grid_modes(const Op& op) {
  expect_choice(op, "sampling_mode", {"bilinear", "nearest"});
  expect_choice(op, "padding_mode", {"constant", "border", "reflection", "symmetric"});
  expect_choice(op, "coordinates_mode",
                {"unnormalized", "normalized_minus_one_to_one", "normalized_zero_to_one"});
}

Types infer_resample(const Op& op) {
  expect_grid_modes(op);
  const Shape& x = image_shape(op, 4, 4);
  expect_shape(op, "coordinates", {x[0], kFreeDim, kFreeDim, 2});
  return like_x(op, {x[0], x[1], op.shape("coordinates")[1], op.shape("coordinates")[2]});
}

Types infer_affine(const Op& op) {
  expect_grid_modes(op);
  expect_choice(op, "coordinates_mode", {"normalized_minus_one_to_one"});
  const Shape& x = image_shape(op, 4, 4);
  expect_shape(op, "transform_matrix", {ranked(op, "transform_matrix", 2)[0] == 1 ? 1 : x[0], 6});
  return like_x(op, {x[0], x[1], size_argument(op, "output_height", 1),
                     size_argument(op, "output_width", 1)});
}

// ios17 dropped `score_threshold` and the count of boxes, and made the boxes the last axis.
Types infer_suppression(const Op& op) {
  const Shape& scores = ranked(op, "scores", 3);
  const std::int64_t batch = scores[0];
  const std::int64_t most = size_argument(op, "max_boxes", 1);
  const DType box = op.type("boxes").dtype;
  const DType score = op.type("scores").dtype;
  const Type indices{DType::Int32, {batch, most}};
  const bool boxes_last = !op.has("score_threshold");
  if (scores[boxes_last ? 1 : 2] == 0) fail("there are no classes");
  if (boxes_last) {
    expect_shape(op, "boxes", {batch, 4, scores[2]});
    return {{box, {batch, 4, most}}, {score, {batch, scores[1], most}}, indices};
  }
  expect_shape(op, "boxes", {batch, scores[1], 4});
  return {
      {box, {batch, most, 4}}, {score, {batch, most, scores[2]}}, indices, {DType::Int32, {batch}}};
}

}  // namespace

void add_image_ops(Table& table) {
  constexpr Parameter kX = data("x", Float);
  constexpr Parameter kHeightFactor = scalar("scale_factor_height", Number, Size, 1);
  constexpr Parameter kWidthFactor = scalar("scale_factor_width", Number, Size, 1);
  constexpr Parameter kSamplingMode = option("sampling_mode", Text, "DEFAULT");
  table.add("resize_nearest_neighbor", Spatial | MovesData, range::of_data,
            {kX, size("target_size_height"), size("target_size_width")}, infer_resize_2d);
  table.add("resize_bilinear", Spatial | MakesNan, range::of_type,
            {kX, size("target_size_height", 1), size("target_size_width", 1), kSamplingMode},
            infer_resize_2d);
  table.add("upsample_nearest_neighbor", Spatial | MovesData, range::of_data,
            {kX, kHeightFactor, kWidthFactor}, infer_upsample);
  table.add("upsample_bilinear", Spatial | MakesNan, range::of_type,
            {kX, kHeightFactor, kWidthFactor, option("align_corners", Bool, true),
             omissible(option("half_pixel_centers", Bool))},
            infer_upsample);
  table.add("resize", Spatial | MakesNan, range::of_type,
            {data("x", Number), sizes("shape"), size("resized_dims"),
             option("interpolation_mode", Text, "LINEAR"), kSamplingMode},
            infer_resize);
  table.add("crop_resize", Spatial | MakesNan, range::of_type,
            {kX, omissible(data("boxes", Number)), omissible(indices("box_indices")),
             size("target_height", 1), size("target_width", 1),
             option("normalized_coordinates", Bool, false), option("spatial_scale", Float, 1.0F),
             option("box_coordinate_mode", Text, "CORNERS_HEIGHT_FIRST"), kSamplingMode,
             coefficient("pad_value", Float, zero_like_x), omissible(data("roi", Float))},
            infer_crop_resize);

  constexpr Parameter kSampling = option("sampling_mode", Text);
  constexpr Parameter kPadding = option("padding_mode", Text);
  constexpr Parameter kPaddingValue = coefficient("padding_value", Float);
  constexpr Parameter kCoordinates = option("coordinates_mode", Text);
  constexpr Parameter kAlign = option("align_corners", Bool);
  table.add(
      "resample", Spatial | MakesNan, range::of_type,
      {kX, data("coordinates", Number), kSampling, kPadding, kPaddingValue, kCoordinates, kAlign},
      infer_resample);
  table.add("affine", Spatial | MakesNan, range::of_type,
            {kX, data("transform_matrix", Float), size("output_height"), size("output_width"),
             kSampling, kPadding, kPaddingValue, kCoordinates, kAlign},
            infer_affine);
  table.add("non_maximum_suppression", None, range::of_type,
            {data("boxes", Float), data("scores", Float), coefficient("iou_threshold", Float),
             size("max_boxes"), option("per_class_suppression", Bool, false),
             omissible(coefficient("score_threshold", Float))},
            infer_suppression);
}

}  // namespace aneext::mil::ops
