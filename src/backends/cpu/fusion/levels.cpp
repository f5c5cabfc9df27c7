// Products whose left operand the model has rounded to 8 bits.

#include "backends/cpu/fusion/patterns.hpp"
#include "core/dtype.hpp"
#include "core/shape.hpp"
#include "mil/builder.hpp"
#include "transforms/ranges.hpp"

namespace aneext::backends::cpu {
namespace {

/// (levels - zero) * scale
struct Rounded {
  mil::ValuePtr levels;
  mil::ValuePtr zero;
  mil::ValuePtr scale;
};

bool is_single(const mil::ValuePtr& value) { return element_count(shape_of(value)) == 1; }

bool has_byte_codes(const mil::Op* weight) {
  if (weight == nullptr) return false;
  if (weight->kind == "constexpr_affine_dequantize") return true;
  return weight->kind == "constexpr_blockwise_shift_scale" &&
         bit_width(weight->type("data").dtype) == 8;
}

mil::ValuePtr as_floats(Rewriter& rewriter, const mil::ValuePtr& value) {
  return value == nullptr || is_float(value->type.dtype) ? value
                                                         : rewriter.cast(value, DType::Float32);
}

std::optional<Rounded> as_rounded(const Rewriter& rewriter, mil::ValuePtr x) {
  if (const mil::Op* op = rewriter.producer(x, "dequantize")) {
    const mil::ValuePtr zero = op->input_or_null("zero_point");
    if (!is_single(op->input("scale")) || (zero && !is_single(zero))) return std::nullopt;
    return Rounded{op->input("input"), zero, op->input("scale")};
  }
  mil::ValuePtr scale;
  if (const mil::Op* product = rewriter.producer(x, "mul")) {
    const bool is_second = is_single(product->input("y"));
    scale = product->input(is_second ? "y" : "x");
    x = product->input(is_second ? "x" : "y");
  }
  const auto scaled = transforms::as_scaled(rewriter.producer(x));
  if (scaled && scaled->factor == 1) x = scaled->value;
  const mil::Op* difference = rewriter.producer(x, "sub");
  if (difference == nullptr || !is_single(difference->input("y")) || (scale && !is_single(scale)))
    return std::nullopt;
  return Rounded{difference->input("x"), difference->input("y"), scale};
}

}  // namespace

mil::ValuePtr fuse_levels(Rewriter& rewriter, const mil::Op& op) {
  const bool is_linear = op.kind == "linear";
  if (!is_linear && (op.kind != "matmul" || op.flag("transpose_x"))) return nullptr;
  if (!has_byte_codes(rewriter.producer(op.input(is_linear ? "weight" : "y")))) return nullptr;
  const std::optional<Rounded> rounded = as_rounded(rewriter, op.input("x"));
  if (!rounded || shape_of(rounded->levels) != op.shape("x") || !is_float(op.type("x").dtype))
    return nullptr;
  // What comes before the rounding says nothing more, and may be the whole model.
  transforms::Ranges ranges([&](const mil::ValuePtr& value) {
    const mil::Op* const source = rewriter.producer(value);
    const bool helps = source != nullptr && (source->kind == "clip" || source->kind == "round" ||
                                             source->kind == "add" || source->kind == "cast");
    return helps ? source : nullptr;
  });
  const mil::Range range = ranges.of(rounded->levels);
  const int middle = range.low < 0 ? 0 : 128;
  if (!range.is_whole || range.low < middle - 128 || range.high > middle + 127) return nullptr;

  mil::Op fused = op;
  fused.set({"x", as_floats(rewriter, rounded->levels)});
  fused.set({"level_middle", mil::int_value(middle)});
  if (rounded->zero) fused.set({"level_zero", as_floats(rewriter, rounded->zero)});
  if (rounded->scale) fused.set({"level_scale", rounded->scale});
  return rewriter.insert(std::move(fused));
}

mil::ValuePtr allow_rounding(Rewriter& rewriter, const mil::Op& op) {
  if (op.kind != "linear" || op.has("level_middle")) return nullptr;
  mil::Op marked = op;
  marked.set({"may_round", mil::int_value(1)});
  return rewriter.insert(std::move(marked));
}

}  // namespace aneext::backends::cpu
