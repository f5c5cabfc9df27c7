#include <string>
#include <utility>

#include "core/limits.hpp"
#include "mil/ops/schema.hpp"

namespace aneext::mil::ops {
namespace {

Dims batch_of(const Shape& matrices) { return Dims(matrices).first(matrices.size() - 2); }

Types infer_linear(const Op& op) {
  Shape shape = ranked(op, "x", 1, limits::kRank);
  const Shape& weight = ranked(op, "weight", 2);
  same_dim(shape.back(), weight[1], "the last dimensions of x and weight");
  expect_shape(op, "bias", {weight[0]});
  shape.back() = weight[0];
  return like_x(op, shape);
}

// As in NumPy, a vector is a row on the left and a column on the right.
Shape matrix_operand(const Op& op, std::string_view name, std::string_view transposed) {
  Shape shape = ranked(op, name, 1, limits::kRank);
  if (op.flag(transposed)) {
    if (shape.size() == 1) fail(quote(name), " is a vector, so it cannot be transposed");
    std::swap(shape[shape.size() - 2], shape.back());
  }
  if (shape.size() == 1) shape.insert(name == "x" ? shape.begin() : shape.end(), 1);
  return shape;
}

Types infer_matmul(const Op& op) {
  const Shape x = matrix_operand(op, "x", "transpose_x");
  const Shape y = matrix_operand(op, "y", "transpose_y");
  if (!shapes_compatible(Dims(x).last(1), Dims(y).last(2).first(1))) {
    fail("the inner dimensions of ", x, " and ", y, " differ");
  }
  Shape shape = broadcast_shapes(batch_of(x), batch_of(y));
  shape.reserve(shape.size() + 2);
  if (op.type("x").rank() > 1) shape.push_back(x[x.size() - 2]);
  if (op.type("y").rank() > 1) shape.push_back(y.back());
  // Since ios17 a constant operand can have another dtype; the result has that of the variable.
  const bool weights_on_left = op.input("x")->constant && !op.input("y")->constant;
  return {{op.type(weights_on_left ? "y" : "x").dtype, shape}};
}

/// The equation with its letters renamed in order of appearance.
std::string canonical_equation(const std::string& equation) {
  std::string letters;
  std::string canonical;
  for (const char symbol : equation) {
    if (symbol == ' ') continue;
    const bool letter = symbol != ',' && symbol != '-' && symbol != '>';
    if (letter && letters.find(symbol) == std::string::npos) letters += symbol;
    canonical += letter ? static_cast<char>('a' + letters.find(symbol)) : symbol;
  }
  return canonical;
}

Types infer_einsum(const Op& op) {
  const Values& values = op.inputs("values");
  if (values.size() != 2) fail("it takes two values, not ", values.size());
  const std::string equation = canonical_equation(op.text("equation"));
  if (equation != "abcd,adce->abce" && equation != "abc,cbd->abd") {
    fail("MIL has only the equations \"nchw,nwhu->nchu\" and \"chw,whu->chu\", not ",
         quote(op.text("equation")));
  }
  const Type& x = values[0]->type;
  const Type& y = values[1]->type;
  const std::size_t rank = x.rank();
  if (x.dtype != y.dtype || rank != y.rank() || rank < 3 || rank > 4) {
    fail("the values must have one dtype and rank 3 or 4, not ", to_string(x), " and ",
         to_string(y));
  }
  same_dim(x.shape.back(), y.shape[rank - 3], "the summed dimensions");
  Shape left = x.shape;
  Shape right = y.shape;
  left.back() = right[rank - 3] = 1;
  return {{x.dtype, broadcast_shapes(left, right)}};
}

Types infer_attention(const Op& op) { return attention_types(op, "attn_mask", false); }

}  // namespace

void expect_mask(const Op& op, std::string_view name, const Shape& scores) {
  if (!op.has(name)) return;
  const Type& mask = op.type(name);
  if (mask.dtype != DType::Bool && !is_float(mask.dtype)) {
    fail(quote(name), " must be bool or of a float type, not ", mask.dtype);
  }
  if (!shapes_compatible(broadcast_shapes(mask.shape, scores), scores)) {
    fail("a mask of shape ", mask.shape, " does not broadcast to the scores, ", scores);
  }
}

Types attention_types(const Op& op, std::string_view mask, bool grouped) {
  Shape shape = ranked(op, "query", 3, limits::kRank);
  const std::size_t rank = shape.size();
  const Shape& key = ranked(op, "key", rank);
  const Shape& value = ranked(op, "value", rank);
  for (std::size_t axis = 0; axis + 2 < rank; ++axis) {
    constexpr std::string_view kWhat = "the batch dimensions of query, key and value";
    const std::int64_t keys = same_dim(key[axis], value[axis], kWhat);
    if (grouped && rank == 4 && axis == 1 && keys != 0 && shape[axis] != 0) {
      dim_quotient(shape[axis], keys, "the number of query heads");
    } else {
      shape[axis] = same_dim(shape[axis], keys, kWhat);
    }
  }
  same_dim(shape.back(), key.back(), "the depths of query and key");
  shape.back() = same_dim(key[rank - 2], value[rank - 2], "the lengths of key and value");
  expect_mask(op, mask, shape);
  shape.back() = value.back();
  return {{op.type("query").dtype, shape}};
}

void add_linear_ops(Table& table) {
  table.add("linear", Contracts | MakesNan, range::of_product,
            {data("x", Number), data("weight", Number), omissible(data("bias", Number))},
            infer_linear);
  table.add("matmul", Contracts | MakesNan, range::of_product,
            {data("x", Number), data("y", Number), option("transpose_x", Bool, false),
             option("transpose_y", Bool, false)},
            infer_matmul);
  table.add("einsum", Contracts | MakesNan, range::of_type,
            {several("values", Float, Data), option("equation", Text)}, infer_einsum);
  table.add("scaled_dot_product_attention", Contracts | MakesNan, range::of_attention,
            {data("query", Float), data("key", Float), data("value", Float),
             omissible(tensor("attn_mask", Tensor, Mask))},
            infer_attention);
}

}  // namespace aneext::mil::ops
