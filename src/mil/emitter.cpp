#include "mil/emitter.hpp"

#include <algorithm>
#include <utility>

#include "core/dtype.hpp"
#include "mil/ops/axes.hpp"

namespace aneext::mil {

std::optional<double> scalar_of(const ValuePtr& value) {
  const Constant* constant = value->constant.get();
  if (constant == nullptr || !constant->type.is_tensor() || constant->type.dtype == DType::String ||
      constant->count() != 1 || !constant->has_data()) {
    return std::nullopt;
  }
  return constant->number();
}

Axes axes_of(const Op& op) {
  const std::vector<std::size_t> axes = named_axes(op);
  return {axes.begin(), axes.end()};
}

Op cast_op(const ValuePtr& from, const ValuePtr& to) {
  return {
      "cast", {{"x", from}, {"dtype", text_value(std::string(mil_name(to->type.dtype)))}}, {to}};
}

ValuePtr Emitter::scalar(const ValuePtr& like, double value) const {
  return scalar_value(like->type.dtype, value);
}

ValuePtr Emitter::apply(std::string kind, const ValuePtr& x) {
  return emit(std::move(kind), {{"x", x}});
}

ValuePtr Emitter::apply(std::string kind, const ValuePtr& x, const ValuePtr& y) {
  return emit(std::move(kind), {{"x", x}, {"y", y}});
}

ValuePtr Emitter::apply(std::string kind, const ValuePtr& x, double y) {
  return apply(std::move(kind), x, scalar(x, y));
}

ValuePtr Emitter::apply(std::string kind, double x, const ValuePtr& y) {
  return apply(std::move(kind), scalar(y, x), y);
}

ValuePtr Emitter::scale(const ValuePtr& x, double factor) {
  return factor == 1 ? x : apply("mul", x, factor);
}

ValuePtr Emitter::clip(const ValuePtr& x, double low, double high) {
  return emit("clip", {{"x", x}, {"alpha", scalar(x, low)}, {"beta", scalar(x, high)}});
}

ValuePtr Emitter::select(const ValuePtr& condition, const ValuePtr& a, const ValuePtr& b) {
  return emit("select", {{"cond", condition}, {"a", a}, {"b", b}});
}

ValuePtr Emitter::cast(const ValuePtr& x, DType dtype) {
  if (x->type.dtype == dtype) return x;
  return emit("cast", {{"x", x}, {"dtype", text_value(std::string(mil_name(dtype)))}});
}

ValuePtr Emitter::matmul(const ValuePtr& x, const ValuePtr& y, bool transpose_x, bool transpose_y) {
  return emit("matmul", {{"x", x},
                         {"y", y},
                         {"transpose_x", bool_value(transpose_x)},
                         {"transpose_y", bool_value(transpose_y)}});
}

ValuePtr Emitter::reduce(std::string kind, const ValuePtr& x, const Axes& axes) {
  return emit(std::move(kind),
              {{"x", x}, {"axes", ints_value(axes)}, {"keep_dims", bool_value(true)}});
}

ValuePtr Emitter::reshape(const ValuePtr& x, const Shape& shape) {
  if (shape_of(x) == shape) return x;
  if (shape.empty()) return emit("squeeze", {{"x", x}});
  return emit("reshape", {{"x", x}, {"shape", ints_value(shape)}});
}

ValuePtr Emitter::transpose(const ValuePtr& x, const Axes& perm) {
  if (std::ranges::is_sorted(perm)) return x;
  return emit("transpose", {{"x", x}, {"perm", ints_value(perm)}});
}

ValuePtr Emitter::swap_axes(const ValuePtr& x, std::size_t first, std::size_t second) {
  Axes perm = first_axes(rank_of(x));
  std::swap(perm[first], perm[second]);
  return transpose(x, perm);
}

ValuePtr Emitter::slice(const ValuePtr& x, const Shape& begin, const Shape& size) {
  if (size == shape_of(x)) return x;
  return emit("slice_by_size",
              {{"x", x}, {"begin", ints_value(begin)}, {"size", ints_value(size)}});
}

ValuePtr Emitter::slice(const ValuePtr& x, std::size_t axis, std::int64_t begin,
                        std::int64_t size) {
  Shape begins(rank_of(x), 0);
  Shape sizes = shape_of(x);
  begins[axis] = begin;
  sizes[axis] = size;
  return slice(x, begins, sizes);
}

ValuePtr Emitter::sample(const ValuePtr& x, std::size_t axis, std::int64_t begin,
                         std::int64_t count, std::int64_t step) {
  if (step == 1 || count == 1) return slice(x, axis, begin, count);
  if (step < 0) return reverse(sample(x, axis, begin + (count - 1) * step, count, -step), axis);
  // As rows of `step` elements, of which one column is wanted.
  const std::int64_t length = shape_of(x)[axis];
  const std::int64_t first = std::max<std::int64_t>(0, std::min(begin, length - count * step));
  Shape result = shape_of(x);
  result[axis] = count;
  const Shape rows = with_axis(result, axis + 1, step);
  const ValuePtr whole = pad(x, axis, -first, first + count * step - length);
  return reshape(slice(reshape(whole, rows), axis + 1, begin - first, 1), result);
}

ValuePtr Emitter::pad(const ValuePtr& x, std::size_t axis, std::int64_t before,
                      std::int64_t after) {
  Shape amounts(2 * rank_of(x), 0);
  amounts[2 * axis] = std::max<std::int64_t>(before, 0);
  amounts[2 * axis + 1] = std::max<std::int64_t>(after, 0);
  ValuePtr padded = x;
  if (before > 0 || after > 0) {
    padded = emit("pad", {{"x", x},
                          {"pad", ints_value(amounts)},
                          {"mode", text_value("constant")},
                          {"constant_val", scalar(x, 0)}});
  }
  return slice(padded, axis, amounts[2 * axis] - before, shape_of(x)[axis] + before + after);
}

ValuePtr Emitter::reverse(const ValuePtr& x, std::size_t axis) {
  if (shape_of(x)[axis] == 1) return x;
  return emit("reverse", {{"x", x}, {"axes", ints_value({static_cast<std::int64_t>(axis)})}});
}

ValuePtr Emitter::broadcast(const ValuePtr& x, const Shape& shape) {
  ValuePtr aligned = reshape(x, with_rank(shape_of(x), shape.size()));
  if (shape_of(aligned) == shape) return aligned;
  Shape reps = shape;
  for (std::size_t axis = 0; axis < reps.size(); ++axis) reps[axis] /= shape_of(aligned)[axis];
  return emit("tile", {{"x", aligned}, {"reps", ints_value(reps)}});
}

ValuePtr Emitter::concat(const Values& values, std::size_t axis) {
  if (values.size() == 1) return values[0];
  return emit("concat", {{"values", values},
                         {"axis", int_value(static_cast<std::int64_t>(axis))},
                         {"interleave", bool_value(false)}});
}

ValuePtr Emitter::along(const ValuePtr& vector, std::size_t axis, std::size_t rank) {
  if (rank_of(vector) == 0 || rank == 0) return reshape(vector, {});
  Shape shape(rank, 1);
  shape[axis] = count_of(vector);
  return reshape(vector, shape);
}

}  // namespace aneext::mil
