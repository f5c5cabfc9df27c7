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
    const bool reduced = std::binary_search(axes.begin(), axes.end(), axis);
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
  constexpr Parameter kFloats = tensor("x", Float, Data);
  constexpr Parameter kX = tensor("x", Number, Data);
  constexpr Parameter kAxes = tensor("axes", Integer, Size, every_axis);
  constexpr Parameter kAxis = scalar("axis", Integer, Size, int_default<-1>);
  constexpr Parameter kKeep = scalar("keep_dims", Bool, Option, no);
  constexpr Parameter kAscending = scalar("ascending", Bool, Option, no);
  add_row(table,
          "reduce_l1_norm reduce_l2_norm reduce_log_sum reduce_log_sum_exp reduce_prod reduce_sum "
          "reduce_sum_square",
          Reduces | MakesNan, {kX, kAxes, kKeep}, infer_reduction);
  add_row(table, "reduce_max reduce_min", Reduces | WithinData, {kX, kAxes, kKeep},
          infer_reduction);
  add_row(table, "reduce_mean", Reduces | MakesNan | WithinData, {kX, kAxes, kKeep},
          infer_reduction);
  add_row(table, "reduce_argmax reduce_argmin", Reduces,
          {kX, kAxis, kKeep, omissible(scalar("output_dtype", Text, Option))}, infer_arg_reduction);
  add_row(table, "softmax", MakesNan | WithinOne, {kFloats, kAxis}, infer_along_axis);
  add_row(table, "cumsum", MakesNan,
          {kX, scalar("axis", Integer, Size, int_default<0>), scalar("exclusive", Bool, Option, no),
           scalar("reverse", Bool, Option, no)},
          infer_along_axis);
  add_row(table, "argsort", None, {kX, kAxis, kAscending}, infer_argsort);
  add_row(table, "topk", None,
          {kX, scalar("k", Integer, Size, int_default<1>), kAxis, kAscending,
           scalar("sort", Bool, Option, yes), scalar("return_indices", Bool, Option, yes),
           omissible(scalar("output_indices_dtype", Text, Option))},
          infer_topk);

  constexpr Parameter kGamma = omissible(tensor("gamma", Float, Data));
  constexpr Parameter kBeta = omissible(tensor("beta", Float, Data));
  const Parameter epsilon =
      scalar("epsilon", Float, Coefficient, [](const Op& op) { return float_like_x(op, 1e-5); });
  add_row(table, "batch_norm", Spatial | MakesNan,
          {kFloats, tensor("mean", Float, Data), tensor("variance", Float, Data), kGamma, kBeta,
           epsilon},
          infer_channel_norm);
  add_row(table, "instance_norm", Spatial | MakesNan, {kFloats, kGamma, kBeta, epsilon},
          infer_instance_norm);
  add_row(table, "layer_norm", MakesNan, {kFloats, kAxes, kGamma, kBeta, epsilon},
          infer_layer_norm);
  add_row(table, "l2_norm", Spatial | MakesNan | WithinOne,
          {kFloats, scalar("epsilon", Float, Coefficient,
                           [](const Op& op) { return float_like_x(op, 1e-6); })},
          infer_l2_norm);
  add_row(table, "local_response_norm", Spatial | MakesNan,
          {kFloats, scalar("size", Integer, Option),
           scalar("alpha", Float, Coefficient, [](const Op& op) { return float_like_x(op, 1e-4); }),
           scalar("beta", Float, Coefficient, [](const Op& op) { return float_like_x(op, 0.75); }),
           scalar("k", Float, Coefficient, [](const Op& op) { return float_like_x(op, 1); })},
          infer_local_response_norm);
}

}  // namespace aneext::mil::ops
