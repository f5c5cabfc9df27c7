#include <algorithm>

#include "core/limits.hpp"
#include "mil/ops/schema.hpp"

namespace aneext::mil::ops {
namespace {

Shape reduced_shape(const Op& op) {
  const Shape& x = op.shape("x");
  const std::vector<std::size_t> axes = named_axes(op);
  const bool keep = op.flag("keep_dims");
  Shape shape;
  for (std::size_t axis = 0; axis < x.size(); ++axis) {
    const bool reduced = std::ranges::binary_search(axes, axis);
    if (keep || !reduced) shape.push_back(reduced ? 1 : x[axis]);
  }
  return shape;
}

DType index_dtype(const Op& op, std::string_view name, std::int64_t size) {
  expect_choice(op, name, {"int32", "uint16"});
  const DType dtype = op.has(name) ? dtype_argument(op, name) : DType::Int32;
  if (size - 1 > integer_range(dtype).max) fail(dtype, " cannot index an axis of ", size);
  return dtype;
}

Types infer_reduction(const Op& op) { return like_x(op, reduced_shape(op)); }

Types infer_arg_reduction(const Op& op) {
  const std::int64_t size = op.shape("x")[axis_of(op)];
  if (size == 0) fail("the axis is empty");
  return {{index_dtype(op, "output_dtype", size), reduced_shape(op)}};
}

Types infer_along_axis(const Op& op) {
  axis_of(op);
  return same_as_x(op);
}

Types infer_argsort(const Op& op) {
  axis_of(op);
  return {{DType::Int32, op.shape("x")}};
}

Types infer_topk(const Op& op) {
  Shape shape = op.shape("x");
  const std::size_t axis = axis_of(op);
  const std::int64_t size = shape[axis];
  shape[axis] = size_argument(op, "k", 0);
  if (size != kFreeDim && shape[axis] > size) {
    fail("k is ", shape[axis], ", but the axis has only ", size, " elements");
  }
  Types types = like_x(op, shape);
  if (op.flag("return_indices")) {
    types.push_back({index_dtype(op, "output_indices_dtype", size), shape});
  }
  return types;
}

Types infer_channel_norm(const Op& op) {
  const std::int64_t channels = ranked(op, "x", 2, 5)[1];
  for (const char* name : {"mean", "variance", "gamma", "beta"}) expect_shape(op, name, {channels});
  return same_as_x(op);
}

Types infer_instance_norm(const Op& op) {
  ranked(op, "x", 3, 5);
  return infer_channel_norm(op);
}

Types infer_l2_norm(const Op& op) { return like_x(op, ranked(op, "x", 3, limits::kRank)); }

Types infer_local_response_norm(const Op& op) {
  at_least(op, "size", 1);
  return like_x(op, ranked(op, "x", 3, 5));
}

}  // namespace

Types infer_layer_norm(const Op& op) {
  Shape normalized;
  for (const std::size_t axis : named_axes(op)) normalized.push_back(op.shape("x")[axis]);
  expect_shape(op, "gamma", normalized);
  expect_shape(op, "beta", normalized);
  return same_as_x(op);
}

void add_reduction_ops(Table& table) {
  constexpr Parameter kFloats = data("x", Float);
  constexpr Parameter kX = data("x", Number);
  constexpr Parameter kAxes = sizes("axes", every_axis);
  constexpr Parameter kAxis = size("axis", -1);
  constexpr Parameter kKeep = option("keep_dims", Bool, false);
  constexpr Parameter kAscending = option("ascending", Bool, false);
  table.add(
      "reduce_l1_norm reduce_l2_norm reduce_log_sum reduce_log_sum_exp reduce_prod "
      "reduce_sum_square",
      Reduces | MakesNan, range::of_type, {kX, kAxes, kKeep}, infer_reduction);
  table.add("reduce_sum", Reduces | MakesNan, range::of_sum, {kX, kAxes, kKeep}, infer_reduction);
  table.add("reduce_max reduce_min", Reduces | WithinData, range::of_extreme, {kX, kAxes, kKeep},
            infer_reduction);
  table.add("reduce_mean", Reduces | MakesNan | WithinData, range::of_mean, {kX, kAxes, kKeep},
            infer_reduction);
  table.add("reduce_argmax reduce_argmin", Reduces, range::of_position,
            {kX, kAxis, kKeep, omissible(option("output_dtype", Text))}, infer_arg_reduction);
  table.add("softmax", MakesNan, range::of_softmax, {kFloats, kAxis}, infer_along_axis);
  table.add("cumsum", MakesNan, range::of_sum,
            {kX, size("axis", 0), option("exclusive", Bool, false), option("reverse", Bool, false)},
            infer_along_axis);
  table.add("argsort", None, range::of_position, {kX, kAxis, kAscending}, infer_argsort);
  table.add("topk", None, range::of_data,
            {kX, size("k", 1), kAxis, kAscending, option("sort", Bool, true),
             option("return_indices", Bool, true), omissible(option("output_indices_dtype", Text))},
            infer_topk);

  constexpr Parameter kGamma = omissible(data("gamma", Float));
  constexpr Parameter kBeta = omissible(data("beta", Float));
  constexpr Parameter kEpsilon = coefficient("epsilon", Float, LikeX{1e-5});
  table.add("batch_norm", Spatial | MakesNan, range::of_type,
            {kFloats, data("mean", Float), data("variance", Float), kGamma, kBeta, kEpsilon},
            infer_channel_norm);
  table.add("instance_norm", Spatial | MakesNan, range::of_norm, {kFloats, kGamma, kBeta, kEpsilon},
            infer_instance_norm);
  table.add("layer_norm", MakesNan, range::of_norm, {kFloats, kAxes, kGamma, kBeta, kEpsilon},
            infer_layer_norm);
  table.add("l2_norm", Spatial | MakesNan, range::of_type,
            {kFloats, coefficient("epsilon", Float, LikeX{1e-6})}, infer_l2_norm);
  table.add("local_response_norm", Spatial | MakesNan, range::of_type,
            {kFloats, option("size", Integer), coefficient("alpha", Float, LikeX{1e-4}),
             coefficient("beta", Float, LikeX{0.75}), coefficient("k", Float, LikeX{1})},
            infer_local_response_norm);
}

}  // namespace aneext::mil::ops
