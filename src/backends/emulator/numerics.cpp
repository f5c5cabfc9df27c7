#include <algorithm>
#include <cstring>
#include <optional>
#include <string_view>
#include <unordered_set>
#include <utility>
#include <vector>

#include "backends/emulator/dataflow.hpp"
#include "backends/emulator/kernels.hpp"
#include "backends/emulator/passes.hpp"
#include "core/dtype.hpp"
#include "mil/builder.hpp"
#include "mil/ops/slice.hpp"

namespace aneext::backends::emulator {
namespace {

using mil::Op;
using mil::ValuePtr;

/// The faults that only some chips have. M3 is suspected of those of slices, and is given them.
struct ChipFaults {
  explicit ChipFaults(Chip chip)
      : flushes_subnormals(chip == Chip::M1),
        ignores_mask(chip == Chip::M4),
        softplus(chip >= Chip::M4),
        silu(chip == Chip::M1 || chip == Chip::M4),
        rounding(chip == Chip::M5),
        slices(chip <= Chip::M3),
        int8_weights(chip <= Chip::M2 || chip == Chip::M5) {}

  bool flushes_subnormals;  // R32
  bool ignores_mask;        // R35
  bool softplus;            // R37
  bool silu;                // R38
  bool rounding;            // R39, R40
  bool slices;              // R41, R42
  bool int8_weights;        // R43
};

bool is_half_tensor(const ValuePtr& value) {
  return value->type.is_tensor() && value->type.dtype == DType::Float16;
}

bool is_product(const Op& op) {
  return is_one_of(&op, {"conv", "conv_transpose", "einsum", "linear", "matmul"});
}

bool has_several_taps(const Op& op) {
  if (!op.kind.starts_with("conv")) return true;
  const Dims weight = op.shape("weight");
  const std::int64_t channels = op.kind == "conv" ? weight[1] : weight[0] / op.integer("groups");
  return channels * element_count(weight.subspan(2)) > 1;
}

/// Whether an op can make NaN of operands that hold none.
bool can_make_nan(const Op& op) {
  const std::string_view kind = op.kind;
  if (kind.starts_with("reduce_")) return kind != "reduce_max" && kind != "reduce_min";
  return is_product(op) || kind.ends_with("_norm") || kind.ends_with("_bilinear") ||
         is_one_of(&op,
                   {"acos", "add", "affine", "asin", "atanh", "avg_pool", "clamped_relu", "cos",
                    "crop_resize", "cumsum", "elu", "floor_div", "gelu", "leaky_relu"}) ||
         is_one_of(&op, {"linear_activation", "mod", "mul", "pow", "prelu", "real_div", "resample",
                         "resize", "rsqrt", "scaled_dot_product_attention", "scaled_tanh"}) ||
         is_one_of(&op, {"sigmoid_hard", "silu", "sin", "softmax", "softplus_parametric",
                         "softsign", "sqrt", "sub", "tan"});
}

bool starts_inside_rows(const Op* op) {
  if (!is_one_of(op, {"slice_by_index", "slice_by_size"}) || op->type("x").rank() == 0)
    return false;
  const mil::AxisSlice last = mil::slice_axes(*op).back();
  return last.count > 0 && last.begin > 0;
}

void set_last(Op& op, const char* name, std::int64_t last) {
  std::vector<std::int64_t> values = op.integers(name);
  values.back() = last;
  op.set({name, mil::make_value(mil::make_constant(op.type(name).dtype, op.shape(name), values))});
}

ValuePtr without_subnormals(const ValuePtr& value) {
  const mil::Constant& constant = *value->constant;
  if (constant.count() == 0 || !constant.has_data()) return value;
  std::vector<std::uint16_t> halves(static_cast<std::size_t>(constant.count()));
  std::memcpy(halves.data(), constant.data.data(), constant.data.size());
  constant.data.release_pages();
  for (std::uint16_t& half : halves) half = (half & 0x7c00U) == 0 ? 0 : half;
  return mil::make_value(
      mil::make_constant(DType::Float16, value->type.shape, Bytes::adopt(std::move(halves))));
}

class NumericsRewriter {
 public:
  NumericsRewriter(const mil::Block& body, Chip chip) : producers_(body), faults_(chip) {}

  mil::Block rewrite_body(const mil::Block& body) {
    for (const ValuePtr& param : body.params) {
      if (is_half_tensor(param)) inputs_[param] = add_effect(Effect::NanToInfinity, param);
    }
    return rewrite(body);
  }

 private:
  mil::Block rewrite(const mil::Block& block) {
    for (Op op : block.ops) {
      for (mil::Block& inner : op.blocks) {
        std::vector<Op> outer = std::exchange(ops_, {});
        inner = rewrite(inner);
        ops_ = std::move(outer);
      }
      origin_ = op.origin;
      for (mil::Argument& argument : op.args) take_inputs(argument.values);
      if (op.results.size() == 1 && is_half_tensor(op.results[0])) {
        rewrite_op(std::move(op));
      } else {
        ops_.push_back(std::move(op));
      }
    }
    mil::Block rewritten{block.params, std::exchange(ops_, {}), block.results};
    take_inputs(rewritten.results);
    return rewritten;
  }

  void take_inputs(std::vector<ValuePtr>& values) const {
    for (ValuePtr& value : values) {
      if (const auto found = inputs_.find(value); found != inputs_.end()) value = found->second;
    }
  }

  void rewrite_op(Op op) {
    const ValuePtr result = op.results[0];
    if (const std::optional<Effect> effect = replacement(op)) {
      add_effect(*effect, op.input("x"), result);
      return;
    }
    if (faults_.rounding && op.kind == "mul") drop_scale_after_rounding(op);
    if (faults_.ignores_mask) op.erase("attn_mask");
    if (faults_.slices && op.kind == "concat") lose_slice_offsets(op);
    if (is_product(op)) disturb_factors(op);
    if (op.kind == "real_div" && op.known("y") == nullptr)
      op.set({"y", add_effect(Effect::PositiveZero, op.input("y"))});

    const std::optional<Effect> effect = effect_on_result(op);
    if (effect) op.results[0] = mil::make_value(result->type);
    const ValuePtr exact = ops_.emplace_back(std::move(op)).results[0];
    if (effect) add_effect(*effect, exact, result);
  }

  std::optional<Effect> replacement(const Op& op) const {
    if (op.kind == "sigmoid") return Effect::Sigmoid;
    if (op.kind == "tanh") return Effect::Tanh;
    if (op.kind == "gelu" && op.text("mode") != "SIGMOID_APPROXIMATION") return Effect::Gelu;
    if (op.kind == "silu" && faults_.silu) return Effect::Silu;
    if (op.kind == "round" && faults_.rounding) return Effect::Round;
    return std::nullopt;
  }

  std::optional<Effect> effect_on_result(const Op& op) const {
    if (op.kind == "cast" && is_float(op.type("x").dtype) && !is_half_tensor(op.input("x")))
      return Effect::NanToInfinity;
    if (op.kind == "log" || op.kind == "reduce_log_sum") return Effect::FiniteLog;
    if (op.kind == "reduce_log_sum_exp") return Effect::LogSumExpRange;
    if (op.kind == "softplus" && faults_.softplus) return Effect::SoftplusRange;
    if (faults_.slices && starts_inside_rows(&op)) return Effect::FixedPointRange;
    if (is_product(op) && has_several_taps(op)) return Effect::DotProductRange;
    return can_make_nan(op) ? std::optional(Effect::NanToZero) : std::nullopt;
  }

  ValuePtr add_effect(Effect effect, const ValuePtr& x, ValuePtr result = nullptr) {
    if (!result) result = mil::make_value(x->type);
    ops_.push_back(
        {.kind = kEngineEffect,
         .args = {{"x", x}, {"effect", mil::int_value(static_cast<std::int64_t>(effect))}},
         .results = {result},
         .origin = origin_});
    return result;
  }

  // R39
  void drop_scale_after_rounding(Op& op) const {
    const WithConstant product(op);
    if (product.constant != nullptr && product.constant->count() == 1 &&
        is_one_of(producers_(product.operand), {"ceil", "floor", "round"})) {
      const double one = 1;
      op.args = {{"x", product.operand},
                 {"y", mil::make_value(mil::make_constant(
                           DType::Float16, product.constant->type.shape, std::span(&one, 1)))}};
    }
  }

  // R42. Which wrong elements come back is not reported: here, those at the start of each row.
  void lose_slice_offsets(Op& concat) {
    std::vector<ValuePtr> values = concat.inputs("values");
    const auto is_faulty = [&](const ValuePtr& value) {
      const Op* slice = producers_(value);
      return starts_inside_rows(slice) && slice->known("begin") != nullptr &&
             (slice->has("size") || slice->known("end") != nullptr);
    };
    if (std::count_if(values.begin(), values.end(), is_faulty) < 2) return;
    for (ValuePtr& value : values) {
      if (!is_faulty(value)) continue;
      Op slice = *producers_(value);
      set_last(slice, slice.has("size") ? "size" : "end", mil::slice_axes(slice).back().count);
      set_last(slice, "begin", 0);
      if (slice.has("stride")) {
        set_last(slice, "stride", 1);
        set_last(slice, "end_mask", 0);
      }
      slice.results = {value = mil::make_value(value->type)};
      for (mil::Argument& argument : slice.args) take_inputs(argument.values);
      ops_.push_back(std::move(slice));
    }
    concat.set({"values", std::move(values)});
  }

  const Op* compressed_source(const ValuePtr& value) const {
    const Op* source = producers_(value);
    return source != nullptr && source->is_constexpr() ? source : nullptr;
  }

  bool is_int8_weight(const ValuePtr& value) const {
    const Op* source = compressed_source(value);
    if (!is_one_of(source, {"constexpr_affine_dequantize", "constexpr_blockwise_shift_scale"}))
      return false;
    return bit_width(source->type(source->has("data") ? "data" : "quantized_data").dtype) == 8;
  }

  // R32, R43. A 1x1 convolution is a matrix product by another name.
  void disturb_factors(Op& op) {
    std::vector<ValuePtr*> factors;
    for (mil::Argument& argument : op.args) {
      if (argument.name != "x" && argument.name != "y" && argument.name != "weight" &&
          argument.name != "values")
        continue;
      for (ValuePtr& value : argument.values) factors.push_back(&value);
    }
    const bool matrices =
        !op.kind.starts_with("conv") || element_count(Dims(op.shape("weight")).subspan(2)) == 1;
    const bool fixed_point = faults_.int8_weights && matrices &&
                             (is_int8_weight(*factors[0]) || is_int8_weight(*factors[1]));
    for (ValuePtr* factor : factors) {
      ValuePtr& value = *factor;
      if (!is_half_tensor(value) || compressed_source(value) != nullptr) continue;
      if (fixed_point) value = add_effect(Effect::FixedPointRange, value);
      if (!faults_.flushes_subnormals) continue;
      value = value->constant ? flushed_weight(value) : add_effect(Effect::FlushSubnormals, value);
    }
  }

  ValuePtr flushed_weight(const ValuePtr& value) {
    ValuePtr& flushed = flushed_weights_[value];
    if (!flushed) flushed = without_subnormals(value);
    return flushed;
  }

  Producers producers_;
  ChipFaults faults_;
  mil::Substitution inputs_;
  mil::Substitution flushed_weights_;
  std::vector<Op> ops_;
  mil::Origin origin_;
};

// The engine rounds each weight as it expands it, while the CPU multiplies by compressed weights as
// they are. A cast to the weight's own type asks for that rounding.
void round_compressed_weights(mil::Block& block, std::unordered_set<ValuePtr> compressed = {}) {
  std::vector<Op> ops;
  for (Op& op : block.ops) {
    for (mil::Block& inner : op.blocks) round_compressed_weights(inner, compressed);
    // One that is compressed twice over is expanded anyway.
    const auto is_stored = [&](const mil::Argument& argument) { return op.known(argument.name); };
    if (op.is_constexpr() && std::all_of(op.args.begin(), op.args.end(), is_stored)) {
      compressed.insert(op.results.begin(), op.results.end());
    }
    const bool multiplies = is_product(op) || is_one_of(&op, {"gru", "lstm", "rnn"});
    for (mil::Argument& argument : op.args) {
      for (ValuePtr& value : argument.values) {
        if (!multiplies || !compressed.contains(value)) continue;
        ops.push_back({.kind = "constexpr_cast",
                       .args = {{"source_val", value}},
                       .results = {mil::make_value(value->type)},
                       .origin = op.origin});
        value = ops.back().results[0];
      }
    }
    ops.push_back(std::move(op));
  }
  block.ops = std::move(ops);
}

}  // namespace

void apply_engine_numerics(mil::Block& body, Chip chip) {
  body = NumericsRewriter(body, chip).rewrite_body(body);
  round_compressed_weights(body);
  mil::remove_dead_ops(body);
}

}  // namespace aneext::backends::emulator
