#include <algorithm>

#include "core/limits.hpp"
#include "mil/ops/schema.hpp"

namespace aneext::mil::ops {
namespace {

/// The type that all the values share, but for the axis `except`.
Type shared_type(const Op& op, std::size_t except = limits::kRank) {
  const Values& values = op.inputs("values");
  if (values.empty()) fail("\"values\" is empty");
  Type shared = values[0]->type;
  for (const ValuePtr& value : values) {
    Type type = value->type;
    if (except < type.rank()) type.shape[except] = kFreeDim;
    if (!compatible(type, shared)) {
      fail("the values do not match: ", to_string(shared), " and ", to_string(value->type));
    }
    for (std::size_t axis = 0; axis < type.rank(); ++axis) {
      shared.shape[axis] = std::max(shared.shape[axis], type.shape[axis]);
    }
  }
  return shared;
}

Types infer_concat(const Op& op) {
  const Values& values = op.inputs("values");
  if (values.empty() || values[0]->type.rank() == 0) {
    return {{shared_type(op).dtype, {std::ssize(values)}}};
  }
  const std::size_t axis = normalize_axis(op.integer("axis"), values[0]->type.rank());
  Type type = op.flag("interleave") ? shared_type(op) : shared_type(op, axis);
  type.shape[axis] = 0;
  for (const ValuePtr& value : values) {
    type.shape[axis] = dim_sum(type.shape[axis], value->type.shape[axis]);
  }
  return {type};
}

Types infer_stack(const Op& op) {
  const Type type = shared_type(op);
  const std::size_t axis = normalize_axis(op.integer("axis"), type.rank() + 1);
  return {{type.dtype, with_axis(type.shape, axis, std::ssize(op.inputs("values")))}};
}

Shape split_sizes(const Op& op, std::int64_t size) {
  if (!op.has("split_sizes") && !op.has("num_splits"))
    fail("it needs \"num_splits\" or \"split_sizes\"");
  const std::int64_t count =
      op.has("num_splits") ? at_least(op, "num_splits", 1) : ranked(op, "split_sizes", 1)[0];
  if (count < 1 || count > static_cast<std::int64_t>(limits::kOps)) {
    fail("the number of pieces must be fixed, from 1 to ", limits::kOps);
  }
  expect_shape(op, "split_sizes", {count});
  Shape sizes(static_cast<std::size_t>(count), kFreeDim);
  if (!op.has("split_sizes")) {
    sizes.assign(sizes.size(), dim_quotient(size, count, "the axis"));
  } else if (op.known("split_sizes") != nullptr) {
    sizes = integer_list(op, "split_sizes", sizes.size(), 0);
    std::int64_t total = 0;
    for (const std::int64_t piece : sizes) total += piece;
    same_dim(size, total, "the axis and the sum of \"split_sizes\"");
  }
  return sizes;
}

Types infer_split(const Op& op) {
  const std::size_t axis = axis_of(op);
  Types types;
  for (const std::int64_t size : split_sizes(op, op.shape("x")[axis])) {
    types.emplace_back(op.type("x")).shape[axis] = size;
  }
  return types;
}

Types infer_tile(const Op& op) {
  Shape shape = op.shape("x");
  expect_shape(op, "reps", {std::ssize(shape)});
  const Shape reps = size_list(op, "reps", shape.size(), 0);
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    shape[axis] = dim_product(shape[axis], reps[axis]);
  return like_x(op, shape);
}

Types infer_pad(const Op& op) {
  expect_choice(op, "mode", {"constant", "reflect", "replicate"});
  expect_element_of_x(op, "constant_val");
  Shape shape = op.shape("x");
  if (op.known("pad") == nullptr) {
    std::fill_n(shape.rbegin(), std::min(vector_length(op, "pad") / 2, shape.size()), kFreeDim);
    return like_x(op, shape);
  }
  const Shape amounts = pad_amounts(op);
  const std::string& mode = op.text("mode");
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t most = std::max(amounts[2 * axis], amounts[2 * axis + 1]);
    const std::int64_t needed = most == 0 || mode == "constant" ? 0
                                : mode == "reflect"             ? most + 1
                                                                : 1;
    if (shape[axis] != kFreeDim && shape[axis] < needed) {
      fail("an axis of ", shape[axis], " is too short to ", mode, " by ", most);
    }
    shape[axis] = dim_sum(shape[axis], amounts[2 * axis] + amounts[2 * axis + 1]);
  }
  return like_x(op, shape);
}

}  // namespace

void add_joining_ops(Table& table) {
  constexpr Parameter kX = data("x", Tensor);
  constexpr Parameter kAxis = size("axis");
  table.add("concat", MovesData, range::of_data,
            {several("values", Tensor, Data), kAxis, option("interleave", Bool, false)},
            infer_concat);
  table.add("stack", MovesData, range::of_data, {several("values", Tensor, Data), kAxis},
            infer_stack);
  table.add("split", MovesData, range::of_data,
            {kX, omissible(size("num_splits")), omissible(sizes("split_sizes")), kAxis},
            infer_split);
  table.add("tile", MovesData, range::of_data, {kX, sizes("reps")}, infer_tile);
  table.add("pad", None, range::of_pad,
            {kX, sizes("pad"), option("mode", Text, "constant"),
             coefficient("constant_val", Tensor, zero_like_x)},
            infer_pad);
}

}  // namespace aneext::mil::ops
