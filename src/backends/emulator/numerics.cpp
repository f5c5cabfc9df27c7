#include <algorithm>
#include <array>
#include <optional>
#include <utility>
#include <vector>

#include "backends/cpu/fused_ops.hpp"
#include "backends/emulator/kernels.hpp"
#include "backends/emulator/passes.hpp"
#include "backends/emulator/tables.hpp"
#include "core/dtype.hpp"
#include "mil/op_table.hpp"
#include "mil/ops/slice.hpp"
#include "transforms/match.hpp"
#include "transforms/rewriter.hpp"

namespace aneext::backends::emulator {
namespace {

using mil::Op;
using mil::Trait;
using mil::ValuePtr;
using transforms::Rewriter;

/// What only some chips do. M3 is suspected of the faults of slices, and is given them.
struct ChipFaults {
  explicit ChipFaults(Chip chip)
      : saturates(chip == Chip::M1),
        flushes_subnormals(chip == Chip::M1),
        ignores_mask(chip == Chip::M4),
        softplus(chip >= Chip::M4),
        rounding(chip >= Chip::M5),
        slices(chip <= Chip::M3),
        int8_weights(chip <= Chip::M2 || chip >= Chip::M5),
        sums_in_eights(chip >= Chip::M3) {}

  bool saturates;           // R29
  bool flushes_subnormals;  // R32
  bool ignores_mask;        // R35
  bool softplus;            // R37
  bool rounding;            // R39, R40
  bool slices;              // R41, R42
  bool int8_weights;        // R43
  bool sums_in_eights;      // R71
};

bool is_half_tensor(const ValuePtr& value) {
  return value->type.is_tensor() && value->type.dtype == DType::Float16;
}

/// A matrix product or a convolution on its own: not attention, nor a recurrent op.
bool is_product(const Op& op) {
  return mil::has_trait(op, Trait::Contracts) && op.results.size() == 1 && !op.has("query");
}

bool has_several_taps(const Op& op) {
  if (!mil::has_trait(op, Trait::Spatial)) return true;
  const Dims weight = op.shape("weight");
  const std::int64_t channels = op.kind == "conv" ? weight[1] : weight[0] / op.integer("groups");
  return channels * element_count(weight.subspan(2)) > 1;
}

bool starts_inside_rows(const Op* op) {
  if (op == nullptr || !op->kind.starts_with("slice_by_") || op->type("x").rank() == 0)
    return false;
  const mil::AxisSlice last = mil::slice_axes(*op).back();
  return last.count > 0 && last.begin > 0;
}

void set_last(Op& op, const char* name, std::int64_t last) {
  std::vector<std::int64_t> values = op.integers(name);
  values.back() = last;
  op.set({name, mil::make_value(mil::make_constant(op.type(name).dtype, op.shape(name), values))});
}

/// A constant of one element, in the dtype and rank of `value`.
ValuePtr one_like(const ValuePtr& value) {
  const double one = 1;
  return mil::make_value(
      mil::make_constant(value->type.dtype, Shape(value->type.rank(), 1), std::span(&one, 1)));
}

std::optional<Function> table_for(const Op& op) {
  if (op.kind == "sigmoid") return Function::Sigmoid;
  if (op.kind == "tanh") return Function::Tanh;
  if (op.kind == "gelu" && op.text("mode") != "SIGMOID_APPROXIMATION") return Function::Gelu;
  if (op.kind == "silu") return Function::Silu;
  if (op.kind == "exp") return Function::Exp;
  if (op.kind == "exp2") return Function::Exp2;
  if (op.kind == "inverse") return Function::Inverse;
  if (op.kind == "sqrt") return Function::Sqrt;
  if (op.kind == "rsqrt") return Function::Rsqrt;
  return std::nullopt;
}

// R67
ValuePtr fuse_silu(Rewriter& rewriter, const Op& op) {
  if (op.kind != "mul" || !is_half_tensor(op.results[0])) return nullptr;
  for (const auto& [x, gate] : transforms::operand_orders(op)) {
    const Op* source = rewriter.sole_source(gate);
    if (source != nullptr && source->kind == "sigmoid" && source->input("x") == x)
      return rewriter.apply("silu", x);
  }
  return nullptr;
}

Op effect_op(Effect effect, const ValuePtr& x, ValuePtr result = nullptr) {
  return {.kind = kEngineEffect,
          .args = {{"x", x}, {"effect", mil::int_value(static_cast<std::int64_t>(effect))}},
          .results = {result ? std::move(result) : mil::make_value(x->type)}};
}

ValuePtr look_up(Rewriter& rewriter, const Op& op, Function function) {
  ValuePtr x = op.input("x");
  if (op.has("epsilon")) {
    x = rewriter.insert({.kind = "add",
                         .args = {{"x", x}, {"y", op.input("epsilon")}},
                         .results = {mil::make_value(x->type)}});
  }
  Op lookup = effect_op(Effect::Table, x, op.results[0]);
  lookup.set({"function", mil::int_value(static_cast<std::int64_t>(function))});
  return rewriter.insert(std::move(lookup));
}

/// The pattern. Each op keeps its results, so `source` tells what the model made any operand from.
class EngineNumerics {
 public:
  EngineNumerics(const mil::Block& source, Chip chip, Products products)
      : source_(source), faults_(chip), products_(products) {}

  ValuePtr operator()(Rewriter& rewriter, const Op& original) {
    if (original.results.empty() || !original.blocks.empty()) return nullptr;
    Op op = original;
    const ValuePtr result = op.results[0];
    std::optional<Effect> effect;
    if (op.results.size() == 1 && is_half_tensor(result)) {
      if (const auto function = table_for(op)) return look_up(rewriter, op, *function);
      if (op.kind == "round" && faults_.rounding)
        return rewriter.insert(effect_op(Effect::Round, op.input("x"), result));
      if (op.kind == "reduce_sum" || op.kind == "reduce_mean" || op.kind == "softmax")
        op.set({kInEights, mil::bool_value(faults_.sums_in_eights)});
      disturb_operands(rewriter, op);
      effect = effect_on_result(op);
    }
    if (is_product(op)) op.set({"summation", mil::int_value(static_cast<int>(summation(op)))});
    if (mil::has_trait(op, Trait::Contracts)) round_compressed_weights(rewriter, op);
    if (effect) op.results[0] = mil::make_value(result->type);
    const ValuePtr exact = rewriter.insert(std::move(op));
    if (effect) rewriter.insert(effect_op(*effect, exact, result));
    rewriter.replace(original.results);
    return nullptr;
  }

 private:
  void disturb_operands(Rewriter& rewriter, Op& op) {
    if (faults_.rounding && op.kind == "mul") drop_scale_after_rounding(op);
    if (faults_.ignores_mask) op.erase("attn_mask");
    if (faults_.slices && op.kind == "concat") lose_slice_offsets(rewriter, op);
    if (is_product(op)) disturb_factors(rewriter, op);
    if (op.kind == "real_div" && op.known("y") == nullptr)
      op.set({"y", rewriter.insert(effect_op(Effect::PositiveZero, op.input("y")))});
  }

  // R64. A convolution with one tap is a multiplication, with the whole range of fp16.
  cpu::Summation summation(const Op& op) const {
    if (products_ == Products::Quick || !is_half_tensor(op.results[0]) || !has_several_taps(op))
      return cpu::Summation::Direct;
    return faults_.saturates ? cpu::Summation::Saturating : cpu::Summation::FixedPoint;
  }

  std::optional<Effect> effect_on_result(const Op& op) const {
    if (op.kind == "cast" && is_float(op.type("x").dtype) && !is_half_tensor(op.input("x")))
      return Effect::NanToInfinity;
    if (op.kind == "log" || op.kind == "reduce_log_sum") return Effect::FiniteLog;
    if (op.kind == "reduce_log_sum_exp") return Effect::LogSumExpRange;
    if (op.kind == "softplus" && faults_.softplus) return Effect::SoftplusRange;
    if (faults_.slices && starts_inside_rows(&op)) return Effect::FixedPointRange;
    if (is_product(op) && has_several_taps(op)) return Effect::DotProductRange;
    return mil::has_trait(op, Trait::MakesNan) ? std::optional(Effect::NanToZero) : std::nullopt;
  }

  // R39: round(x) * c loses its c.
  void drop_scale_after_rounding(Op& op) const {
    for (const auto& [x, factor] : transforms::operand_orders(op)) {
      const auto comes_from = [&, &x = x](const char* kind) { return source_.producer(x, kind); };
      if (!mil::scalar_of(factor) ||
          std::ranges::none_of(std::array{"ceil", "floor", "round"}, comes_from))
        continue;
      op.args = {{"x", x}, {"y", one_like(factor)}};
    }
  }

  // R42. Which wrong elements come back is not reported: here, those at the start of each row.
  void lose_slice_offsets(Rewriter& rewriter, Op& concat) {
    std::vector<ValuePtr> values = concat.inputs("values");
    const auto is_faulty = [&](const ValuePtr& value) {
      const Op* slice = source_.producer(value);
      return starts_inside_rows(slice) && slice->known("begin") != nullptr &&
             (slice->has("size") || slice->known("end") != nullptr);
    };
    if (std::ranges::count_if(values, is_faulty) < 2) return;
    for (ValuePtr& value : values) {
      if (!is_faulty(value)) continue;
      Op slice = *source_.producer(value);
      set_last(slice, slice.has("size") ? "size" : "end", mil::slice_axes(slice).back().count);
      set_last(slice, "begin", 0);
      if (slice.has("stride")) {
        set_last(slice, "stride", 1);
        set_last(slice, "end_mask", 0);
      }
      slice.results = {value = mil::make_value(value->type)};
      rewriter.insert(std::move(slice));
    }
    concat.set({"values", std::move(values)});
  }

  const Op* compressed_source(const ValuePtr& value) const {
    const Op* source = source_.producer(value);
    return source != nullptr && source->is_constexpr() ? source : nullptr;
  }

  bool is_int8_weight(const ValuePtr& value) const {
    const Op* source = compressed_source(value);
    if (source == nullptr || (source->kind != "constexpr_affine_dequantize" &&
                              source->kind != "constexpr_blockwise_shift_scale"))
      return false;
    return bit_width(source->type(source->has("data") ? "data" : "quantized_data").dtype) == 8;
  }

  // R32, R43. A 1x1 convolution is a matrix product by another name.
  void disturb_factors(Rewriter& rewriter, Op& op) {
    std::vector<ValuePtr*> factors;
    for (mil::Argument& argument : op.args) {
      if (argument.name != "x" && argument.name != "y" && argument.name != "weight" &&
          argument.name != "values")
        continue;
      for (ValuePtr& value : argument.values) factors.push_back(&value);
    }
    const bool matrices = !mil::has_trait(op, Trait::Spatial) ||
                          element_count(Dims(op.shape("weight")).subspan(2)) == 1;
    const bool fixed_point = faults_.int8_weights && matrices &&
                             (is_int8_weight(*factors[0]) || is_int8_weight(*factors[1]));
    for (ValuePtr* factor : factors) {
      ValuePtr& value = *factor;
      if (!is_half_tensor(value) || compressed_source(value) != nullptr) continue;
      if (fixed_point) value = rewriter.insert(effect_op(Effect::FixedPointRange, value));
      // M1's recorded convolution has subnormal weights, and they count.
      if (faults_.flushes_subnormals && !value->constant)
        value = rewriter.insert(effect_op(Effect::FlushSubnormals, value));
    }
  }

  // The engine rounds each weight as it expands it, while the CPU multiplies by compressed weights
  // as they are. It expands one that is compressed twice over, so a second scale, of 1, asks for
  // that.
  void round_compressed_weights(Rewriter& rewriter, Op& op) const {
    for (mil::Argument& argument : op.args) {
      for (ValuePtr& value : argument.values) {
        const Op* source = compressed_source(value);
        const auto is_stored = [&](const mil::Argument& part) { return source->known(part.name); };
        if (source == nullptr || !is_float(value->type.dtype) ||
            !std::ranges::all_of(source->args, is_stored))
          continue;
        value = rewriter.emit("constexpr_blockwise_shift_scale",
                              {{"data", value}, {"scale", one_like(value)}});
      }
    }
  }

  transforms::UseDef source_;
  ChipFaults faults_;
  Products products_;
};

// R31: an input's NaN becomes infinite on its way in.
void disturb_inputs(mil::Block& body) {
  std::vector<Op> ops;
  for (ValuePtr& param : body.params) {
    if (!is_half_tensor(param)) continue;
    const ValuePtr seen = std::exchange(param, mil::make_value(param->type, param->name));
    ops.push_back(effect_op(Effect::NanToInfinity, param, seen));
  }
  body.ops.insert(body.ops.begin(), ops.begin(), ops.end());
}

}  // namespace

void apply_engine_numerics(mil::Block& body, Chip chip, Products products) {
  mil::for_each_block(body, [&](mil::Block& block) {
    Rewriter::run(block, fuse_silu);
    if (chip >= Chip::M5 && products == Products::Exact) transform_convolutions(block);
  });
  const mil::Block source = body;
  EngineNumerics pattern(source, chip, products);
  mil::for_each_block(body, [&](mil::Block& block) { Rewriter::run(block, std::ref(pattern)); });
  disturb_inputs(body);
  mil::remove_dead_ops(body);
}

}  // namespace aneext::backends::emulator
