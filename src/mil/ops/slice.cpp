#include "mil/ops/slice.hpp"

#include <algorithm>
#include <limits>

#include "mil/ops/schema.hpp"

namespace aneext::mil {
namespace {

/// The values of a bound, or zeros while it is not known.
Shape slice_bound(const Op& op, std::string_view name) {
  const std::size_t rank = op.type("x").rank();
  ops::expect_shape(op, name, {static_cast<std::int64_t>(rank)});
  return op.known(name) != nullptr ? op.integers(name) : Shape(rank);
}

std::vector<AxisSlice> sized_slices(const Op& op) {
  const Shape& x = op.shape("x");
  const Shape begins = slice_bound(op, "begin");
  const Shape sizes = slice_bound(op, "size");
  std::vector<AxisSlice> slices(x.size(), {0, 1, kFreeDim});
  if (op.known("size") == nullptr) return slices;
  for (std::size_t axis = 0; axis < x.size(); ++axis) {
    AxisSlice& slice = slices[axis];
    if (sizes[axis] < -1) fail("a size must be at least -1, not ", sizes[axis]);
    slice.count = sizes[axis];
    if (x[axis] == kFreeDim) continue;
    slice.begin = begins[axis] < 0 ? begins[axis] + x[axis] : begins[axis];
    if (slice.begin < 0 || std::max<std::int64_t>(slice.count, 0) > x[axis] - slice.begin) {
      fail("a slice of size ", sizes, " from ", begins, " does not fit ", x);
    }
    if (slice.count == -1 && op.known("begin") != nullptr) slice.count = x[axis] - slice.begin;
  }
  return slices;
}

}  // namespace

std::vector<SliceRule> slice_rules(const Op& op) {
  const std::size_t rank = op.type("x").rank();
  const Shape strides =
      ops::integer_list(op, "stride", rank, std::numeric_limits<std::int32_t>::min());
  const Shape begin = ops::integer_list(op, "begin_mask", rank, 0);
  const Shape end = ops::integer_list(op, "end_mask", rank, 0);
  const Shape squeeze = ops::integer_list(op, "squeeze_mask", rank, 0);
  std::vector<SliceRule> rules;
  rules.reserve(rank);
  for (std::size_t axis = 0; axis < rank; ++axis) {
    if (strides[axis] == 0 && squeeze[axis] == 0) fail("the stride of axis ", axis, " is 0");
    rules.push_back({strides[axis], begin[axis] != 0, end[axis] != 0, squeeze[axis] != 0});
  }
  return rules;
}

AxisSlice resolve_slice(std::int64_t size, std::int64_t begin, std::int64_t end,
                        const SliceRule& rule) {
  if (begin < 0) begin += size;
  if (end < 0) end += size;
  if (rule.squeeze) {
    if (rule.begin_mask) begin = 0;
    return {begin, 1, begin >= 0 && begin < size ? 1 : 0, true};
  }
  const bool forward = rule.stride > 0;
  const std::int64_t low = forward ? 0 : -1;
  const std::int64_t high = low + size;
  begin = rule.begin_mask ? (forward ? low : high) : std::clamp(begin, low, high);
  end = rule.end_mask ? (forward ? high : low) : std::clamp(end, low, high);
  const std::int64_t span = forward ? end - begin : begin - end;
  if (span <= 0) return {0, 1, 0};
  const std::int64_t count = ceil_div(span, forward ? rule.stride : -rule.stride);
  return {begin, count == 1 ? 1 : rule.stride, count};
}

std::vector<AxisSlice> slice_axes(const Op& op) {
  if (op.kind == "slice_by_size") return sized_slices(op);
  const Shape& x = op.shape("x");
  const Shape begins = slice_bound(op, "begin");
  const Shape ends = slice_bound(op, "end");
  std::vector<AxisSlice> slices;
  slices.reserve(x.size());
  for (const SliceRule& rule : slice_rules(op)) {
    const std::size_t axis = slices.size();
    const bool known = x[axis] != kFreeDim && (rule.begin_mask || op.known("begin") != nullptr) &&
                       (rule.end_mask || rule.squeeze || op.known("end") != nullptr);
    slices.push_back(known ? resolve_slice(x[axis], begins[axis], ends[axis], rule)
                           : AxisSlice{0, rule.stride, rule.squeeze ? 1 : kFreeDim, rule.squeeze});
    if (rule.squeeze && slices.back().count == 0) {
      fail("index ", begins[axis], " is out of range for axis ", axis, " of ", x);
    }
  }
  return slices;
}

namespace ops {
namespace {

Types infer_slice(const Op& op) {
  Shape shape;
  for (const AxisSlice& slice : slice_axes(op)) {
    if (!slice.squeezed) shape.push_back(slice.count);
  }
  return like_x(op, shape);
}

Types infer_slice_update(const Op& op) {
  expect_same_dtype(op, "update", "x");
  expect_shape(op, "update", infer_slice(op)[0].shape);
  return same_as_x(op);
}

ValuePtr unit_strides(const Op& op) { return ints_value(Shape(op.type("x").rank(), 1)); }
ValuePtr clear_mask(const Op& op) { return bools_value(std::vector<bool>(op.type("x").rank())); }

}  // namespace

void add_slice_ops(Table& table) {
  constexpr Parameter kX = data("x", Tensor);
  constexpr Parameter kBegin = sizes("begin");
  constexpr Parameter kBeginMask = tensor("begin_mask", Bool, Option, clear_mask);
  constexpr Parameter kEndMask = tensor("end_mask", Bool, Option, clear_mask);
  constexpr Parameter kSqueezeMask = tensor("squeeze_mask", Bool, Option, clear_mask);
  table.add(
      "slice_by_index", MovesData | ChecksShape, range::of_data,
      {kX, kBegin, sizes("end"), sizes("stride", unit_strides), kBeginMask, kEndMask, kSqueezeMask},
      infer_slice);
  table.add("slice_by_size", MovesData | ChecksShape, range::of_data, {kX, kBegin, sizes("size")},
            infer_slice);
  table.add("slice_update", None, range::of_data,
            {kX, data("update", Tensor), indices("begin"), indices("end"),
             tensor("stride", Integer, Index, unit_strides), kBeginMask, kEndMask, kSqueezeMask},
            infer_slice_update);
}

}  // namespace ops
}  // namespace aneext::mil
