#include "mil/composite.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/half.hpp"
#include "core/limits.hpp"
#include "mil/ops/schema.hpp"

// Each expansion also holds where dimensions are free, since a saved program keeps those.
namespace aneext::mil {
namespace {

// `x` in fp32 if `other` is, so that neither loses anything where they meet.
ValuePtr as_wide_as(Emitter& emitter, const ValuePtr& x, const ValuePtr& other) {
  return other->type.dtype == DType::Float32 ? emitter.cast(x, DType::Float32) : x;
}

ValuePtr promoted(Emitter& emitter, const char* kind, const ValuePtr& x, const ValuePtr& y) {
  const ValuePtr wide = as_wide_as(emitter, x, y);
  return emitter.apply(kind, wide, as_wide_as(emitter, y, x));
}

}  // namespace

ValuePtr apply_mask(Emitter& emitter, const ValuePtr& scores, const ValuePtr& mask) {
  if (mask->type.dtype != DType::Bool) return promoted(emitter, "add", scores, mask);
  return emitter.select(mask, scores,
                        emitter.scalar(scores, -std::numeric_limits<double>::infinity()));
}

double attention_scale(const Op& op) {
  if (op.has("scale")) return op.number("scale");
  const std::int64_t depth = std::max(op.shape("query").back(), op.shape("key").back());
  if (depth == kFreeDim) fail("a free depth needs a \"scale\"");
  return 1 / std::sqrt(std::max<std::int64_t>(depth, 1));
}

namespace ops {
namespace {

ValuePtr last_axis(const Op&) { return ints_value({-1}); }

Types infer_rms_norm(const Op& op) {
  op.constant("epsilon");
  return infer_layer_norm(op);
}

// x * rsqrt(mean(x * x) + epsilon) * gamma
ValuePtr expand_rms_norm(Emitter& emitter, const Op& op) {
  const ValuePtr& x = op.input("x");
  const ValuePtr mean = emitter.reduce("reduce_mean", emitter.mul(x, x), axes_of(op));
  ValuePtr y =
      emitter.mul(x, emitter.emit("rsqrt", {{"x", mean}, {"epsilon", op.input("epsilon")}}));
  if (!op.has("gamma")) return y;
  // Gamma broadcasts once it has an axis of length 1 for each other axis after its first.
  const Axes axes = axes_of(op);
  Axes others;
  for (std::int64_t axis = axes.empty() ? 0 : axes[0]; axis < std::ssize(shape_of(x)); ++axis) {
    if (!axes.empty() && std::ranges::count(axes, axis) == 0) others.push_back(axis - axes[0]);
  }
  ValuePtr gamma = op.input("gamma");
  if (!others.empty())
    gamma = emitter.emit("expand_dims", {{"x", gamma}, {"axes", ints_value(others)}});
  return promoted(emitter, "mul", y, gamma);
}

Types infer_softmax_form(const Op& op) {
  axis_of(op);
  expect_mask(op, "mask", op.shape("x"));
  if (op.has("zero_masked_rows")) op.constant("zero_masked_rows");
  return same_as_x(op);
}

// s - log(sum(exp(s))), where s = x - max(x)
ValuePtr expand_log_softmax(Emitter& emitter, const Op& op) {
  const ValuePtr& x = op.input("x");
  const ValuePtr shifted = emitter.sub(x, emitter.reduce("reduce_max", x, axes_of(op)));
  const ValuePtr sum = emitter.reduce("reduce_sum", emitter.apply("exp", shifted), axes_of(op));
  return emitter.sub(shifted, emitter.apply("log", sum));
}

ValuePtr softmax_of_masked(Emitter& emitter, const Op& op, ValuePtr x, const ValuePtr& axis) {
  if (op.has("mask")) x = apply_mask(emitter, x, op.input("mask"));
  ValuePtr weights = emitter.emit("softmax", {{"x", x}, {"axis", axis}});
  if (!op.flag("zero_masked_rows")) return weights;
  return emitter.select(emitter.apply("not_equal", weights, weights), emitter.scalar(weights, 0),
                        weights);
}

ValuePtr expand_masked_softmax(Emitter& emitter, const Op& op) {
  return softmax_of_masked(emitter, op, op.input("x"), op.input("axis"));
}

Types infer_grouped_attention(const Op& op) {
  Types types = attention_types(op, "mask", true);
  attention_scale(op);
  op.constant("zero_masked_rows");
  return types;
}

// Each head of `x` as often as it has query heads. A single head broadcasts as it is.
ValuePtr repeat_heads(Emitter& emitter, const ValuePtr& x, const ValuePtr& query) {
  const Shape& own = shape_of(x);
  if (own.size() != 4 || own[1] == 1 || (own[1] == shape_of(query)[1] && own[1] != kFreeDim))
    return x;
  const std::int64_t heads = shape_of(query)[1];
  ValuePtr reps;
  ValuePtr shape;
  if (is_static(own) && heads != kFreeDim) {
    reps = ints_value({1, 1, heads / own[1], 1, 1});
    shape = ints_value({own[0], heads, own[2], own[3]});
  } else {
    const ValuePtr dims = emitter.apply("shape", x);
    const ValuePtr all = emitter.slice(emitter.apply("shape", query), 0, 1, 1);
    const ValuePtr group = emitter.apply("floor_div", all, emitter.slice(dims, 0, 1, 1));
    reps = emitter.concat({ints_value({1, 1}), group, ints_value({1, 1})}, 0);
    const ValuePtr batch = emitter.slice(dims, 0, 0, 1);
    shape = emitter.concat({batch, all, emitter.slice(dims, 0, 2, 2)}, 0);
  }
  const ValuePtr apart = emitter.emit("expand_dims", {{"x", x}, {"axes", ints_value({2})}});
  const ValuePtr tiled = emitter.emit("tile", {{"x", apart}, {"reps", reps}});
  return emitter.emit("reshape", {{"x", tiled}, {"shape", shape}});
}

// masked_softmax(query * key^T * scale) * value
ValuePtr expand_attention(Emitter& emitter, const Op& op) {
  const auto product = [&](const ValuePtr& x, const char* name, bool transposed) {
    const ValuePtr y = repeat_heads(emitter, op.input(name), op.input("query"));
    const ValuePtr wide = as_wide_as(emitter, x, y);
    return emitter.matmul(wide, as_wide_as(emitter, y, x), false, transposed);
  };
  ValuePtr scores = product(op.input("query"), "key", true);
  const DType dtype = scores->type.dtype;
  const auto scale = static_cast<float>(attention_scale(op));
  if (round_to_half(scale) != scale) scores = emitter.cast(scores, DType::Float32);
  scores = emitter.cast(emitter.scale(scores, scale), dtype);
  return product(softmax_of_masked(emitter, op, scores, int_value(-1)), "value", false);
}

Types infer_rotary_embedding(const Op& op) {
  Shape shape = ranked(op, "x", 1, limits::kRank);
  const Shape& angles = ranked(op, "cos", 1, shape.size());
  expect_shape(op, "sin", angles);
  op.constant("interleaved");
  const std::int64_t features = std::exchange(shape.back(), angles.back());
  if (features == kFreeDim || angles.back() < 1) {
    fail("the last dimensions of x and cos must be fixed, and not 0");
  }
  if (2 * angles.back() > features && (angles.back() != features || features % 2 != 0)) {
    fail("x has ", features, " features, so cos must have at most ", features / 2,
         features % 2 == 0 ? cat(", or ", features) : "", ", not ", angles.back());
  }
  if (!shapes_compatible(broadcast_shapes(angles, shape), shape)) {
    fail("cos has the shape ", angles, ", which does not broadcast to ", shape);
  }
  return same_as_x(op);
}

// x[..., begin:end:step]
ValuePtr features_of(Emitter& emitter, const ValuePtr& x, std::int64_t begin, std::int64_t end,
                     std::int64_t step = 1) {
  const auto last = [&](std::int64_t others, std::int64_t own) {
    Shape values(rank_of(x), others);
    values.back() = own;
    return ints_value(values);
  };
  std::vector<bool> is_whole(rank_of(x), true);
  is_whole.back() = false;
  return emitter.emit("slice_by_index", {{"x", x},
                                         {"begin", last(0, begin)},
                                         {"end", last(0, end)},
                                         {"stride", last(1, step)},
                                         {"end_mask", bools_value(is_whole)}});
}

// Each pair of features (a, b) becomes (a cos - b sin, b cos + a sin).
ValuePtr expand_rotary_embedding(Emitter& emitter, const Op& op) {
  const ValuePtr x =
      as_wide_as(emitter, as_wide_as(emitter, op.input("x"), op.input("cos")), op.input("sin"));
  const ValuePtr cos = as_wide_as(emitter, op.input("cos"), x);
  const ValuePtr sin = as_wide_as(emitter, op.input("sin"), x);
  const std::int64_t features = shape_of(x).back();
  const std::int64_t pairs = std::min(shape_of(cos).back(), features / 2);
  const bool interleaved = op.flag("interleaved");
  const std::int64_t step = interleaved ? 2 : 1;
  const ValuePtr a = features_of(emitter, x, 0, pairs * step, step);
  const ValuePtr b = features_of(emitter, x, interleaved ? 1 : pairs, 2 * pairs, step);
  const auto joined = [&](const ValuePtr& first, const ValuePtr& second) {
    return emitter.emit("concat", {{"values", Values{first, second}},
                                   {"axis", int_value(-1)},
                                   {"interleave", bool_value(interleaved)}});
  };
  const auto turned = [&](const char* kind, const ValuePtr& own, const ValuePtr& other) {
    const ValuePtr kept = emitter.mul(own, cos);
    return emitter.apply(kind, kept, emitter.mul(other, sin));
  };
  if (shape_of(cos).back() == features) return turned("add", x, joined(emitter.scale(b, -1), a));
  const ValuePtr first = turned("sub", a, b);
  ValuePtr rotated = joined(first, turned("add", b, a));
  if (2 * pairs == features) return rotated;
  return emitter.concat({rotated, features_of(emitter, x, 2 * pairs, features)}, rank_of(x) - 1);
}

}  // namespace

void add_composite_ops(Table& table) {
  constexpr Parameter kX = data("x", Float);
  constexpr Parameter kAxis = option("axis", Integer, -1);
  constexpr Parameter kMask = omissible(tensor("mask", Tensor, Mask));
  constexpr Parameter kZeroRows = option("zero_masked_rows", Bool, false);
  table.add("rms_norm", MakesNan, range::of_norm,
            {kX, tensor("axes", Integer, Option, last_axis), omissible(data("gamma", Float)),
             coefficient("epsilon", Float, 1e-5F)},
            infer_rms_norm, expand_rms_norm);
  table.add("log_softmax", MakesNan, range::of_log_softmax, {kX, kAxis}, infer_softmax_form,
            expand_log_softmax);
  table.add("masked_softmax", MakesNan, range::of_softmax, {kX, kMask, kAxis, kZeroRows},
            infer_softmax_form, expand_masked_softmax);
  table.add("attention", Contracts | MakesNan, range::of_attention,
            {data("query", Float), data("key", Float), data("value", Float), kMask,
             omissible(coefficient("scale", Float)), kZeroRows},
            infer_grouped_attention, expand_attention);
  table.add("rotary_embedding", MakesNan, range::of_rotation,
            {kX, data("cos", Float), data("sin", Float), option("interleaved", Bool, false)},
            infer_rotary_embedding, expand_rotary_embedding);
}

}  // namespace ops
}  // namespace aneext::mil
