#include <bit>

#include "mil/ops/schema.hpp"

namespace aneext::mil::ops {
namespace {

/// `scale` and `zero_point` are each one value, or one for each index of `axis`.
void expect_channel_parameters(const Op& op, std::string_view data) {
  for (const char* name : {"scale", "zero_point"}) {
    if (!op.has(name) || element_count(op.shape(name)) == 1) continue;
    if (!op.has("axis")) fail("with more than one ", name, ", it needs \"axis\"");
    expect_shape(op, name, {op.shape(data)[axis_of(op, data)]});
  }
}

Types infer_quantize(const Op& op) {
  expect_choice(op, "output_dtype", {"int8", "uint8"});
  expect_channel_parameters(op, "input");
  const DType dtype = dtype_argument(op, "output_dtype");
  if (op.has("zero_point") && op.type("zero_point").dtype != dtype) {
    fail("\"zero_point\" must be ", dtype, ", not ", op.type("zero_point").dtype);
  }
  return {{dtype, op.shape("input")}};
}

Types infer_dequantize(const Op& op) {
  const std::string_view data = op.has("input") ? "input" : "quantized_data";
  expect_channel_parameters(op, data);
  return {{op.type("scale").dtype, op.shape(data)}};
}

void expect_blocks(const Shape& data, Dims blocks, std::string_view name) {
  bool fits = data.size() == blocks.size() && !data.empty();
  for (std::size_t axis = 0; fits && axis < data.size(); ++axis) {
    fits = blocks[axis] > 0 && data[axis] % blocks[axis] == 0;
  }
  if (!fits) fail(quote(name), " has ", blocks, " blocks, which do not divide ", data);
}

Type scaled_type(const Op& op, const Shape& data) {
  expect_blocks(data, op.shape("scale"), "scale");
  expect_shape(op, "offset", op.shape("scale"));
  return {op.type("scale").dtype, data};
}

Types infer_blockwise(const Op& op) { return {scaled_type(op, op.shape("data"))}; }

const Shape& mask_shape(const Op& op, std::string_view name) {
  if (op.type(name).dtype != DType::UInt1)
    fail(quote(name), " must be uint1, not ", op.type(name).dtype);
  return op.shape(name);
}

Types infer_sparse_blockwise(const Op& op) {
  const DType dtype = scaled_type(op, mask_shape(op, "data_mask")).dtype;
  return {op.type("data_mask"), {dtype, ranked(op, "nonzero_data", 1)}};
}

/// The shape that indices of shape `shape` take once they are looked up.
Shape looked_up_shape(const Op& op, Shape shape, DType index) {
  const Shape& lut = ranked(op, "lut", shape.size() + 2);
  expect_blocks(shape, Dims(lut).first(shape.size()), "lut");
  if (is_signed(index) || bit_width(index) > 8 || lut[shape.size()] != 1 << bit_width(index)) {
    fail(index, " indices do not suit a table of ", lut[shape.size()], " entries");
  }
  if (lut.back() < 1) fail("the table's entries are empty");
  if (lut.back() > 1) {
    std::int64_t& dim = shape[normalize_axis(op.integer("vector_axis"), shape.size())];
    dim = dim_product(dim, lut.back());
  }
  return shape;
}

/// The ios16 forms give a shape, and pack `bits` for each element into a vector of bytes.
Shape packed_shape(const Op& op, std::string_view name, int bits) {
  Shape shape = integer_list(op, "shape", vector_length(op, "shape"), 0);
  if (op.type(name).dtype != DType::UInt8) fail("with \"shape\", ", quote(name), " must be uint8");
  expect_shape(op, name, {checked_add(checked_mul(element_count(shape), bits), 7) / 8});
  return shape;
}

Types infer_lut(const Op& op) {
  const DType dtype = op.type("lut").dtype;
  if (!op.has("shape"))
    return {{dtype, looked_up_shape(op, op.shape("indices"), op.type("indices").dtype)}};
  const auto entries = static_cast<std::uint64_t>(ranked(op, "lut", 1)[0]);
  if (entries < 2 || entries > 256 || !std::has_single_bit(entries)) {
    fail("the table must have a power of two of entries, from 2 to 256, not ", op.shape("lut"));
  }
  return {{dtype, packed_shape(op, "indices", std::countr_zero(entries))}};
}

Types infer_sparse_lut(const Op& op) {
  const Shape shape =
      looked_up_shape(op, mask_shape(op, "indices_mask"), op.type("indices_nonzero_data").dtype);
  const std::int64_t count =
      dim_product(ranked(op, "indices_nonzero_data", 1)[0], op.shape("lut").back());
  return {{DType::UInt1, shape}, {op.type("lut").dtype, {count}}};
}

Types infer_sparse(const Op& op) {
  ranked(op, "nonzero_data", 1);
  return {{op.type("nonzero_data").dtype,
           op.has("shape") ? packed_shape(op, "mask", 1) : mask_shape(op, "mask")}};
}

Types infer_constexpr_cast(const Op& op) {
  expect_choice(op, "output_dtype", {"fp32"});
  return {{DType::Float32, op.shape("source_val")}};
}

}  // namespace

void add_compression_ops(Table& table) {
  constexpr Parameter kScale = tensor("scale", Float, Coefficient);
  constexpr Parameter kZero = omissible(tensor("zero_point", Integer, Option));
  constexpr Parameter kAxis = omissible(size("axis"));
  constexpr Parameter kOffset = omissible(tensor("offset", Number, Coefficient));
  constexpr Parameter kLut = data("lut", Number);
  constexpr Parameter kVectorAxis = omissible(option("vector_axis", Integer));
  constexpr Parameter kShape = omissible(sizes("shape"));
  constexpr Parameter kNonzero = data("nonzero_data", Number);
  table.add("quantize", None, range::of_type,
            {data("input", Float), kZero, kScale, kAxis, option("output_dtype", Text)},
            infer_quantize);
  table.add("dequantize", None, range::of_dequantize,
            {data("input", Integer), kZero, kScale, kAxis}, infer_dequantize);
  table.add(
      "constexpr_affine_dequantize", None, range::of_dequantize,
      {data("quantized_data", Integer), tensor("zero_point", Number, Option), kScale, size("axis")},
      infer_dequantize);
  table.add("constexpr_blockwise_shift_scale", None, range::of_type,
            {data("data", Number), kScale, kOffset}, infer_blockwise);
  table.add("constexpr_cast", None, range::of_data,
            {data("source_val", Float), option("output_dtype", Text)}, infer_constexpr_cast);
  table.add("constexpr_lut_to_dense", None, range::of_type,
            {indices("indices"), kLut, kVectorAxis, kShape}, infer_lut);
  table.add("constexpr_lut_to_sparse", None, range::of_type,
            {indices("indices_mask"), indices("indices_nonzero_data"), kLut, kVectorAxis},
            infer_sparse_lut);
  table.add("constexpr_sparse_blockwise_shift_scale", None, range::of_type,
            {indices("data_mask"), kNonzero, kScale, kOffset}, infer_sparse_blockwise);
  table.add("constexpr_sparse_to_dense", None, range::of_type, {kNonzero, indices("mask"), kShape},
            infer_sparse);
}

}  // namespace aneext::mil::ops
