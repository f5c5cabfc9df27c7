#include <algorithm>

#include "mil/ops/schema.hpp"

namespace aneext::mil::ops {
namespace {

Types reshaped(const Op& op, const Shape& shape) {
  const std::int64_t from = element_count(op.shape("x"));
  const std::int64_t to = element_count(shape);
  if (from != to && from != kFreeDim && to != kFreeDim) {
    fail("a tensor of shape ", op.shape("x"), " cannot take the shape ", shape);
  }
  return like_x(op, shape);
}

Types infer_reshape(const Op& op) {
  const std::size_t rank = vector_length(op, "shape");
  if (op.known("shape") == nullptr) return like_x(op, Shape(rank, kFreeDim));
  const Shape& x = op.shape("x");
  const Shape given = integer_list(op, "shape", rank, -1);
  if (std::count(given.begin(), given.end(), -1) > 1) fail("\"shape\" has more than one -1");
  // A 0 copies the dimension of x, counting from the last, unless only a true 0 fits an empty x.
  Shape shape = given;
  for (std::size_t back = 1; back <= rank; ++back) {
    if (given[rank - back] == 0) shape[rank - back] = back <= x.size() ? x[x.size() - back] : 1;
  }
  const std::int64_t count = element_count(x);
  if (count == 0 && element_count(shape) > 0) shape = given;
  const auto rest = std::find(shape.begin(), shape.end(), -1);
  if (rest != shape.end() && count != kFreeDim) {
    *rest = 1;
    const std::int64_t others = element_count(shape);
    if (others == 0 || count % others != 0)
      fail("a tensor of shape ", x, " cannot take the shape ", given);
    *rest = count / others;
  }
  return reshaped(op, shape);
}

std::int64_t listed_integer(const Op& op, std::string_view name, std::size_t index) {
  const std::vector<ValuePtr>& values = op.inputs(name);
  if (values.size() != op.inputs("ref_tensors").size()) {
    fail(quote(name), " needs one value for each of \"ref_tensors\"");
  }
  return Op{op.kind, {{std::string(name), values[index]}}}.integer(name);
}

Types infer_reshape_like(const Op& op) {
  Shape shape;
  const std::vector<ValuePtr>& references = op.inputs("ref_tensors");
  for (std::size_t i = 0; i < references.size(); ++i) {
    const Shape& reference = references[i]->type.shape;
    const std::int64_t rank = std::ssize(reference);
    const auto bound = [&](std::string_view name) {
      const std::int64_t value = listed_integer(op, name, i);
      return std::clamp<std::int64_t>(value < 0 ? value + rank : value, 0, rank);
    };
    const std::int64_t begin = bound("begins");
    const std::int64_t end = listed_integer(op, "end_masks", i) != 0 ? rank : bound("ends");
    shape.insert(shape.end(), reference.begin() + begin, reference.begin() + std::max(begin, end));
  }
  return reshaped(op, shape);
}

Types infer_expand_dims(const Op& op) {
  Shape shape = op.shape("x");
  const Shape axes = op.integers("axes");
  for (const std::size_t axis : distinct_axes(axes, shape.size() + axes.size())) {
    shape.insert(shape.begin() + static_cast<std::ptrdiff_t>(axis), 1);
  }
  return like_x(op, shape);
}

// As in PyTorch, a named axis that is longer than 1 stays.
Types infer_squeeze(const Op& op) {
  const Shape& x = op.shape("x");
  const bool all = !op.has("axes");
  const std::vector<std::size_t> axes = all ? std::vector<std::size_t>() : named_axes(op);
  Shape shape;
  for (std::size_t axis = 0; axis < x.size(); ++axis) {
    const bool named = std::binary_search(axes.begin(), axes.end(), axis);
    const bool dropped = x[axis] == kFreeDim ? named : x[axis] == 1 && (all || named);
    if (!dropped) shape.push_back(x[axis]);
  }
  return like_x(op, shape);
}

Types infer_flatten2d(const Op& op) {
  const Dims x = op.shape("x");
  const std::size_t axis = op.integer("axis") == std::ssize(x) ? x.size() : axis_of(op);
  return like_x(op, {element_count(x.first(axis)), element_count(x.subspan(axis))});
}

Types infer_transpose(const Op& op) {
  const Shape& x = op.shape("x");
  const Shape perm = op.integers("perm");
  if (distinct_axes(perm, x.size()).size() != x.size()) {
    fail("\"perm\" must name all ", x.size(), " axes, not ", perm.size());
  }
  Shape shape;
  for (const std::int64_t axis : perm) shape.push_back(x[normalize_axis(axis, x.size())]);
  return like_x(op, shape);
}

Types infer_reverse(const Op& op) {
  named_axes(op);
  return same_as_x(op);
}

}  // namespace

void add_reshaping_ops(Table& table) {
  constexpr Parameter kX = tensor("x", Tensor, Data);
  add_row(table, "identity", MovesData | Reshapes, {tensor("x", Any, Data)}, same_as_x);
  add_row(table, "reshape", MovesData | Reshapes, {kX, tensor("shape", Integer, Size)},
          infer_reshape);
  add_row(table, "reshape_like", MovesData | Reshapes,
          {kX, several("ref_tensors", Tensor, Option), several("begins", Integer, Size),
           several("ends", Integer, Size), several("end_masks", Bool, Option)},
          infer_reshape_like);
  add_row(table, "expand_dims", MovesData | Reshapes, {kX, tensor("axes", Integer, Size)},
          infer_expand_dims);
  add_row(table, "squeeze", MovesData | Reshapes, {kX, omissible(tensor("axes", Integer, Size))},
          infer_squeeze);
  add_row(table, "flatten2d", MovesData | Reshapes,
          {kX, scalar("axis", Integer, Size, int_default<1>)}, infer_flatten2d);
  add_row(table, "transpose", MovesData, {kX, tensor("perm", Integer, Size)}, infer_transpose);
  add_row(table, "reverse", MovesData, {kX, tensor("axes", Integer, Size, every_axis)},
          infer_reverse);
}

}  // namespace aneext::mil::ops
