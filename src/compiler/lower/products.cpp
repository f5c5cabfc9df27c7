#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "compiler/lower/lowering.hpp"
#include "compiler/precision/bands.hpp"
#include "core/dtype.hpp"

namespace aneext::compiler {
namespace {

bool is_fixed_matrix(const Lowering& engine, const ValuePtr& value) {
  const Shape& shape = shape_of(value);
  return engine.is_fixed(value) && count_of(value) == shape[shape.size() - 2] * shape.back();
}

// A product can take whole numbers as its weights.
ValuePtr float_operand(Lowering& engine, const Op& op, const char* name) {
  const ValuePtr& value = op.input(name);
  return is_float(value->type.dtype) ? value : engine.cast(value, DType::Float32);
}

// x [..., K] times the transposed constant `weight` [N, K], as a convolution over [B, K, H, S].
ValuePtr project(Lowering& engine, const ValuePtr& x, const ValuePtr& weight,
                 const ValuePtr& bias) {
  Shape shape = shape_of(x);
  if (shape.size() == 3) shape = with_axis(shape, 1, 1);
  const ValuePtr image = engine.transpose(engine.reshape(x, at_rank_4(shape)), {0, 3, 1, 2});
  const ValuePtr result = convolve_pointwise(engine, image, weight, bias);
  engine.note(Rule::ConvForMatmul, "it becomes a 1x1 convolution");
  shape = shape_of(x);
  shape.back() = shape_of(weight)[0];
  return engine.reshape(engine.transpose(result, {0, 2, 3, 1}), shape);
}

Values lower_linear(Lowering& engine, const Op& op) {
  const ValuePtr& x = op.input("x");
  const ValuePtr weight = float_operand(engine, op, "weight");
  ValuePtr bias = op.has("bias") ? float_operand(engine, op, "bias") : nullptr;
  ValuePtr result;
  if (engine.is_fixed(weight) && !engine.is_fixed(x)) {
    result = project(engine, x, weight,
                     bias && engine.is_fixed(bias) ? std::exchange(bias, nullptr) : nullptr);
  } else {
    engine.note(Rule::FedWeights, "its weights are fed at run time, so it becomes a matmul");
    result = engine.matmul(x, weight, false, true);
  }
  return {bias ? engine.add(result, bias) : result};
}

// The engine multiplies at rank 4 at most (R23).
ValuePtr with_one_batch_axis(Lowering& engine, const ValuePtr& x, const Shape& batch) {
  const Shape matrix(shape_of(x).end() - 2, shape_of(x).end());
  if (count_of(x) == element_count(matrix)) return engine.reshape(x, matrix);
  Shape shape = batch;
  shape.insert(shape.end(), matrix.begin(), matrix.end());
  return engine.reshape(engine.broadcast(x, shape), {element_count(batch), matrix[0], matrix[1]});
}

Values lower_matmul(Lowering& engine, const Op& op) {
  const bool x_is_vector = op.type("x").rank() == 1;
  const bool y_is_vector = op.type("y").rank() == 1;
  ValuePtr x = engine.reshape(float_operand(engine, op, "x"), with_rank(op.shape("x"), 2));
  ValuePtr y = engine.reshape(float_operand(engine, op, "y"), with_rank(op.shape("y"), 2));
  const bool transpose_x = op.flag("transpose_x");
  const bool transpose_y = op.flag("transpose_y") || y_is_vector;
  const Shape batch = broadcast_shapes(Dims(shape_of(x)).first(rank_of(x) - 2),
                                       Dims(shape_of(y)).first(rank_of(y) - 2));
  Shape shape = batch;
  if (!x_is_vector) shape.push_back(shape_of(x)[rank_of(x) - (transpose_x ? 1 : 2)]);
  if (!y_is_vector) shape.push_back(shape_of(y)[rank_of(y) - (transpose_y ? 2 : 1)]);

  const auto flipped = [&](const ValuePtr& value, bool flip) {
    return flip ? engine.swap_axes(value, rank_of(value) - 2, rank_of(value) - 1) : value;
  };
  const auto matrix = [&](const ValuePtr& value) { return with_one_batch_axis(engine, value, {}); };
  ValuePtr result;
  if (is_fixed_matrix(engine, y)) {
    result = project(engine, flipped(x, transpose_x), flipped(matrix(y), !transpose_y), nullptr);
  } else if (is_fixed_matrix(engine, x)) {
    result = flipped(
        project(engine, flipped(y, !transpose_y), flipped(matrix(x), transpose_x), nullptr), true);
  } else {
    if (batch.size() > 2) {
      engine.note(Rule::Rank, "its batch axes are merged, since products stop at rank 4");
      x = with_one_batch_axis(engine, x, batch);
      y = with_one_batch_axis(engine, y, batch);
    }
    result = engine.native("matmul", {{"x", x},
                                      {"y", y},
                                      {"transpose_x", mil::bool_value(transpose_x)},
                                      {"transpose_y", mil::bool_value(transpose_y)}});
  }
  return {engine.reshape(result, shape)};
}

// "nchw,nwhu->nchu" is a product for each n and h.
Values lower_einsum(Lowering& engine, const Op& op) {
  const Values& values = op.inputs("values");
  const std::size_t channels = rank_of(values[0]) - 3;
  const ValuePtr product = engine.matmul(engine.swap_axes(values[0], channels, channels + 1),
                                         engine.swap_axes(values[1], channels, channels + 1));
  return {engine.swap_axes(product, channels, channels + 1)};
}

}  // namespace

ValuePtr sum_chosen(Lowering& engine, const ValuePtr& x, std::size_t axis, std::int64_t count,
                    const std::function<bool(std::int64_t, std::int64_t)>& is_chosen) {
  const std::int64_t length = shape_of(x)[axis];
  std::vector<float> ones;
  ones.reserve(static_cast<std::size_t>(count * length));
  double most = 0;
  for (std::int64_t to = 0; to < count; ++to) {
    double terms = 0;
    for (std::int64_t from = 0; from < length; ++from)
      terms += ones.emplace_back(is_chosen(to, from) ? 1.0F : 0.0F);
    most = std::max(most, terms);
  }
  const ValuePtr weight =
      mil::make_value(mil::make_constant(DType::Float16, {count, length}, ones));
  const std::size_t last = rank_of(x) - 1;
  const ValuePtr sums =
      multiply_in_bands(engine, engine.swap_axes(x, axis, last), most, [&](const ValuePtr& rows) {
        return engine.emit("linear", {{"x", rows}, {"weight", weight}});
      });
  return engine.swap_axes(sums, axis, last);
}

void add_product_rewrites(EngineOps& table) {
  table["linear"] = {Rule::Products, lower_linear};
  table["matmul"] = {Rule::Products, lower_matmul};
  table["einsum"] = {Rule::Products, lower_einsum, "a matmul"};
}

}  // namespace aneext::compiler
