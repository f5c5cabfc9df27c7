#include <algorithm>
#include <utility>

#include "mil/ops/schema.hpp"

namespace aneext::mil::ops {
namespace {

Types reshaped(const Op& op, Shape shape) {
  const std::int64_t from = element_count(op.shape("x"));
  const std::int64_t to = element_count(shape);
  if (from != to && from != kFreeDim && to != kFreeDim) {
    fail("a tensor of shape ", op.shape("x"), " cannot take the shape ", shape);
  }
  return like_x(op, std::move(shape));
}

Types infer_reshape(const Op& op) {
  const std::size_t rank = vector_length(op, "shape");
  if (op.known("shape") == nullptr) return like_x(op, Shape(rank, kFreeDim));
  const Shape& x = op.shape("x");
  const Shape given = integer_list(op, "shape", rank, -1);
  if (std::ranges::count(given, -1) > 1) fail("\"shape\" has more than one -1");
  // A 0 copies the dimension of x, counting from the last. It is a true 0 if x has as many, as when
  // the shape is computed from that of x, or if nothing else fits an empty x.
  Shape shape = given;
  for (std::size_t back = 1; back <= rank; ++back) {
    if (given[rank - back] == 0) shape[rank - back] = back <= x.size() ? x[x.size() - back] : 1;
  }
  const std::int64_t count = element_count(x);
  if (count == 0 && element_count(given) == 0 &&
      (element_count(shape) > 0 || std::ranges::count(given, 0) <= std::ranges::count(x, 0))) {
    shape = given;
  }
  const auto rest = std::ranges::find(shape, -1);
  if (rest != shape.end() && count != kFreeDim) {
    *rest = 1;
    const std::int64_t others = element_count(shape);
    if (others == 0 || count % others != 0)
      fail("a tensor of shape ", x, " cannot take the shape ", given);
    *rest = count / others;
  }
  return reshaped(op, std::move(shape));
}

std::int64_t listed_integer(const Op& op, std::string_view name, std::size_t index) {
  const Values& values = op.inputs(name);
  if (values.size() != op.inputs("ref_tensors").size()) {
    fail(quote(name), " needs one value for each of \"ref_tensors\"");
  }
  return Op{op.kind, {{std::string(name), values[index]}}}.integer(name);
}

Types infer_reshape_like(const Op& op) {
  Shape shape;
  const Values& references = op.inputs("ref_tensors");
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
    shape = with_axis(shape, axis, 1);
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
    const bool named = std::ranges::binary_search(axes, axis);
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
  constexpr Parameter kX = data("x", Tensor);
  table.add("identity", MovesData | Reshapes, range::of_data, {data("x", Any)}, same_as_x);
  table.add("reshape", MovesData | Reshapes, range::of_data, {kX, sizes("shape")}, infer_reshape);
  table.add("reshape_like", MovesData | Reshapes, range::of_data,
            {kX, several("ref_tensors", Tensor, Option), several("begins", Integer, Size),
             several("ends", Integer, Size), several("end_masks", Bool, Option)},
            infer_reshape_like);
  table.add("expand_dims", MovesData | Reshapes, range::of_data, {kX, sizes("axes")},
            infer_expand_dims);
  table.add("squeeze", MovesData | Reshapes, range::of_data, {kX, omissible(sizes("axes"))},
            infer_squeeze);
  table.add("flatten2d", MovesData | Reshapes, range::of_data, {kX, size("axis", 1)},
            infer_flatten2d);
  table.add("transpose", MovesData, range::of_data, {kX, sizes("perm")}, infer_transpose);
  table.add("reverse", MovesData, range::of_data, {kX, sizes("axes", every_axis)}, infer_reverse);
}

}  // namespace aneext::mil::ops
