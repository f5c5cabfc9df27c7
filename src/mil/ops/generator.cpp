#include <algorithm>
#include <cmath>

#include "core/half.hpp"
#include "core/limits.hpp"
#include "mil/ops/schema.hpp"

namespace aneext::mil::ops {
namespace {

/// A tensor of the argument `shape`, with the dtype of the op's second parameter.
Types infer_generated(const Op& op) {
  const Shape shape = size_list(op, "shape", vector_length(op, "shape"), 0);
  return {{op.type(find_op(op.kind)->parameters[1].name).dtype, shape}};
}

Types infer_fill_like(const Op& op) { return {{op.type("value").dtype, op.shape("ref_tensor")}}; }
Types infer_shape(const Op& op) { return {{DType::Int32, {std::ssize(op.shape("x"))}}}; }

// In the operands' own precision, as coremltools counts: fp32's 0.01 fits into 1 a hundred times.
double range_length(const Op& op) {
  const auto rounded = [dtype = op.type("start").dtype](double value) -> double {
    if (dtype == DType::Float16) return half_to_float(double_to_half(value));
    return dtype == DType::Float32 ? static_cast<float>(value) : value;
  };
  return std::ceil(rounded(rounded(op.number("end") - op.number("start")) / op.number("step")));
}

Types infer_range(const Op& op) {
  expect_same_dtype(op, "end", "start");
  expect_same_dtype(op, "step", "start");
  Type type{op.type("start").dtype, {kFreeDim}};
  if (op.known("start") != nullptr && op.known("end") != nullptr && op.known("step") != nullptr) {
    const double count = range_length(op);
    if (!std::isfinite(count) || count > static_cast<double>(limits::kTensorBytes)) {
      fail("the range from ", op.number("start"), " to ", op.number("end"), " in steps of ",
           op.number("step"), " is too long");
    }
    type.shape[0] = static_cast<std::int64_t>(std::max(count, 0.0));
  }
  return {type};
}

Types infer_categorical(const Op& op) {
  expect_choice(op, "mode", {"logits", "probs"});
  Shape shape = ranked(op, "x", 1, limits::kRank);
  if (shape.back() == 0) fail("there are no categories");
  shape.back() = size_argument(op, "size", 0);
  return like_x(op, shape);
}

}  // namespace

void add_generator_ops(Table& table) {
  constexpr Parameter kShape = sizes("shape");
  constexpr Parameter kValue = scalar("value", Tensor, Data, 0.0F);
  constexpr Parameter kSeed = option("seed", Integer, -1);
  table.add("fill", None, range::of_data, {kShape, kValue}, infer_generated);
  table.add("fill_like", None, range::of_data, {tensor("ref_tensor", Tensor, Option), kValue},
            infer_fill_like);
  table.add("shape", None, range::of_type, {data("x", Tensor)}, infer_shape);
  table.add("range_1d", ValuesDecideShape, range::of_type,
            {coefficient("end", Number), coefficient("start", Number), coefficient("step", Number)},
            infer_range);
  table.add("random_bernoulli", Random, range::of_type,
            {kShape, coefficient("prob", Float, 0.5F), kSeed}, infer_generated);
  table.add("random_normal", Random, range::of_type,
            {kShape, coefficient("mean", Float, 0.0F), coefficient("stddev", Float, 1.0F), kSeed},
            infer_generated);
  table.add("random_uniform", Random, range::of_type,
            {kShape, coefficient("low", Float, 0.0F), coefficient("high", Float, 1.0F), kSeed},
            infer_generated);
  table.add("random_categorical", Random, range::of_type,
            {data("x", Float), option("mode", Text, "logits"), size("size", 1), kSeed},
            infer_categorical);
}

}  // namespace aneext::mil::ops
