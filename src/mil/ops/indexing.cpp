#include <algorithm>

#include "core/limits.hpp"
#include "mil/ops/schema.hpp"

namespace aneext::mil::ops {
namespace {

Shape joined(std::initializer_list<Dims> parts) {
  Shape shape;
  for (const Dims part : parts) shape.insert(shape.end(), part.begin(), part.end());
  return shape;
}

/// The leading axes, `most` at most, that the indices share with the table.
std::size_t batch_dims_of(const Op& op, Dims x, Dims indices, std::size_t most) {
  const auto batch =
      static_cast<std::size_t>(op.has("batch_dims") ? at_least(op, "batch_dims", 0) : 0);
  if (batch > most || !shapes_compatible(x.first(batch), indices.first(batch))) {
    fail("\"batch_dims\" of ", batch, " does not suit ", x, " with indices of shape ",
         op.shape("indices"));
  }
  return batch;
}

// A scatter's updates have the shape of the matching gather's result.
Shape picked_shape(const Op& op, std::string_view table) {
  const Dims x = op.shape(table);
  const Dims indices = op.shape("indices");
  if (op.kind.ends_with("_nd")) {
    const std::int64_t depth = ranked(op, "indices", 1, limits::kRank).back();
    const std::size_t batch = batch_dims_of(op, x, indices, std::min(x.size(), indices.size() - 1));
    if (depth < 0 || static_cast<std::size_t>(depth) > x.size() - batch) {
      fail("the last dimension of the indices ", indices, " must be fixed, and at most ",
           x.size() - batch);
    }
    return joined(
        {indices.first(indices.size() - 1), x.subspan(batch + static_cast<std::size_t>(depth))});
  }
  const std::size_t axis = axis_of(op, table);
  if (op.kind.ends_with("_along_axis")) {
    Shape expected = op.shape(table);
    expected[axis] = kFreeDim;
    expect_shape(op, "indices", expected);
    return op.shape("indices");
  }
  const std::size_t batch = batch_dims_of(op, x, indices, std::min(axis, indices.size()));
  return joined({x.first(axis), indices.subspan(batch), x.subspan(axis + 1)});
}

Types infer_gather(const Op& op) { return like_x(op, picked_shape(op, "x")); }

Types infer_scatter(const Op& op) {
  expect_choice(op, "mode", {"update", "add", "sub", "mul", "div", "max", "min"});
  expect_same_dtype(op, "updates", "data");
  expect_shape(op, "updates", picked_shape(op, "data"));
  return {op.type("data")};
}

Types infer_one_hot(const Op& op) {
  expect_same_dtype(op, "off_value", "on_value");
  const Shape& shape = op.shape("indices");
  const std::size_t axis = normalize_axis(op.integer("axis"), shape.size() + 1);
  const std::int64_t classes = size_argument(op, "one_hot_vector_size", 0);
  return {{op.type("on_value").dtype, with_axis(shape, axis, classes)}};
}

Types infer_non_zero(const Op& op) {
  std::int64_t count = kFreeDim;
  if (const Constant* x = op.known("x")) {
    const std::vector<float> values = x->floats();
    count = std::ssize(values) - std::ranges::count(values, 0.0F);
  }
  return {{DType::Int32, {count, std::ssize(op.shape("x"))}}};
}

ValuePtr on_default(const Op& op) {
  return scalar_value(op.has("off_value") ? op.type("off_value").dtype : DType::Int32, 1);
}
ValuePtr off_default(const Op& op) { return scalar_value(op.type("on_value").dtype, 0); }

}  // namespace

void add_indexing_ops(Table& table) {
  constexpr Parameter kX = data("x", Tensor);
  constexpr Parameter kData = data("data", Tensor);
  constexpr Parameter kIndices = indices("indices");
  constexpr Parameter kUpdates = data("updates", Tensor);
  constexpr Parameter kAxis = size("axis", 0);
  constexpr Parameter kBatch = option("batch_dims", Integer, 0);
  constexpr Parameter kValidate = omissible(option("validate_indices", Bool));
  constexpr Parameter kMode = option("mode", Text, "add");
  table.add("gather", Indexed | WithinData, range::of_data,
            {kX, kIndices, kAxis, kBatch, kValidate}, infer_gather);
  table.add("gather_along_axis", Indexed | WithinData, range::of_data,
            {kX, kIndices, kAxis, kValidate}, infer_gather);
  table.add("gather_nd", Indexed | WithinData, range::of_data, {kX, kIndices, kBatch, kValidate},
            infer_gather);
  table.add("scatter scatter_along_axis", Indexed, range::of_type,
            {kData, kIndices, kUpdates, kAxis, kMode, kValidate}, infer_scatter);
  table.add("scatter_nd", Indexed, range::of_type, {kData, kIndices, kUpdates, kMode, kValidate},
            infer_scatter);
  table.add(
      "one_hot", None, range::of_one_hot,
      {kIndices, size("one_hot_vector_size"), size("axis", -1),
       coefficient("on_value", Tensor, on_default), coefficient("off_value", Tensor, off_default)},
      infer_one_hot);
  table.add("non_zero", ValuesDecideShape | ChecksShape, range::of_type, {kX}, infer_non_zero);
}

}  // namespace aneext::mil::ops
