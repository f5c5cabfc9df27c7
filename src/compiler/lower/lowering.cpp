#include "compiler/lower/lowering.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "compiler/layout/port_form.hpp"
#include "compiler/lower/streaming.hpp"
#include "core/dtype.hpp"
#include "core/half.hpp"
#include "mil/op_table.hpp"
#include "mil/rearrange.hpp"
#include "mil/walk.hpp"

namespace aneext::compiler {
namespace {

const EngineOps& engine_ops() {
  static const EngineOps kTable = [] {
    EngineOps table;
    for (const auto add :
         {add_elementwise_rewrites, add_activation_rewrites, add_trigonometry_rewrites,
          add_reduction_rewrites, add_movement_rewrites, add_gather_rewrites, add_image_rewrites,
          add_product_rewrites, add_convolution_rewrites, add_recurrent_rewrites}) {
      add(table);
    }
    return table;
  }();
  return kTable;
}

[[noreturn]] void refuse_kind(const Op& op) {
  const std::string& kind = op.kind;
  if (kind.starts_with("gather") || kind.starts_with("reduce_arg") || kind == "topk" ||
      kind == "argsort") {
    refuse(Rule::Gather, "the engine has no ", kind, " that programs can use");
  }
  if (kind == "crop_resize" || kind == "resample" || kind == "affine" || kind == "resize") {
    refuse(Rule::Resizing, kind, " is not known to run on the engine");
  }
  if (has_trait(op,
                Trait::Indexed | Trait::Random | Trait::ControlFlow | Trait::ValuesDecideShape) ||
      kind == "one_hot" || kind.find("list") != std::string::npos) {
    refuse(Rule::MissingOps, "the engine has no ", kind);
  }
  refuse(Rule::UnknownLimits, "aneext knows no form of ", kind, " that is proven on the engine");
}

const EngineOp& row_for(const Op& op) {
  const auto row = engine_ops().find(op.kind);
  if (row == engine_ops().end()) refuse_kind(op);
  return row->second;
}

}  // namespace

Values keep_native(Lowering& engine, const Op& op) { return {engine.native(op)}; }

void Lowering::use_ranges(const PlannedRanges& planned, double least_tabled) {
  planned_ = &planned;
  least_tabled_ = least_tabled;
}

double Lowering::typical_size(const ValuePtr& value) const {
  return planned_ && planned_->contains(value) ? planned_->at(value).magnitudes.typical : 0;
}

bool Lowering::takes_table(const Op& op) {
  if (least_tabled_ == 0 || op.results.empty() || typical_size(op.results[0]) < least_tabled_)
    return false;
  note(Rule::ActivationTables, "on the samples the engine's own table is accurate enough",
       Verdict::Accepted);
  return uses_tables_ = true;
}

const ValuePtr& Lowering::mapped(const ValuePtr& value) {
  ValuePtr& result = value_map_[value.get()];
  if (!result) result = mil::make_value(mil::Type{DType::Float16, shape_of(value)}, value->name);
  return result;
}

void Lowering::check_port(const Op& op, const ValuePtr& value) const {
  const mil::Type& type = value->type;
  if (!type.is_tensor())
    refuse(Rule::MissingOps, "the engine has no lists, and no states inside control flow");
  if (count_of(value) == 0) refuse(Rule::StaticShapes, "the engine has no empty tensors");
  if (is_fixed(value)) return;
  const bool is_result = std::ranges::find(op.results, value) != op.results.end();
  const bool converts =
      is_result ? op.kind == "quantize" : op.kind == "cast" || op.kind == "dequantize";
  const bool is_byte = type.dtype == DType::Int8 || type.dtype == DType::UInt8;
  if (!is_float(type.dtype) && type.dtype != DType::Bool && !(is_byte && converts)) {
    if (op.kind.starts_with("gather") && is_float(op.type("x").dtype)) refuse_kind(op);
    if (op.kind.starts_with("slice") && is_float(op.type("x").dtype)) {
      refuse(Rule::StaticShapes, "its bounds are known only at run time");
    }
    refuse(Rule::Fp16Ports, "it ", is_result ? "gives " : "reads ", type.dtype,
           ", and the engine computes in fp16");
  }
  if (!port_form(type, target_)) {
    refuse(Rule::Extent, "the shape ", type.shape, " is past the engine's limits");
  }
}

Lowered Lowering::lower(const Op& op) {
  source_ = &op;
  for (const ValuePtr& result : op.results) producers_[result] = &op;
  builder_ = {};
  builder_.set_origin(op.origin);
  notes_.clear();
  try {
    const EngineOp& row = row_for(op);
    mil::for_each_operand(op, [&](const ValuePtr& value) {
      if (!value->constant || is_float(value->type.dtype)) check_port(op, value);
    });
    for (const ValuePtr& result : op.results) check_port(op, result);
    Op mapped_op = op;
    for (mil::Argument& argument : mapped_op.args) {
      for (ValuePtr& value : argument.values) {
        if (!is_fixed(value)) value = mapped(value);
        // In a rewrite's arithmetic, its axes of length 1 would be broadcast into the result.
        if (rank_of(value) > 0 && count_of(value) == 1 && parameter_of(op, argument.name).single) {
          value =
              value->constant ? mil::make_value(reshaped(value->constant, {})) : reshape(value, {});
        }
      }
    }
    const Values results = rewrite(mapped_op);
    if (std::ranges::any_of(results, [&](const ValuePtr& value) { return is_fixed(value); }))
      refuse(Rule::OutputIsInput, "its result does not depend on any input");
    for (std::size_t i = 0; i < results.size(); ++i) {
      const ValuePtr result = mil::make_value(results[i]->type, op.results[i]->name);
      builder_.keep({"identity", {{"x", results[i]}}, {result}, {}, {}, op.origin});
      value_map_[op.results[i].get()] = result;
    }
    std::vector<Op> ops = builder_.take();
    note_change_of_kind(ops, row.rule);
    if (notes_.empty()) note(row.rule, "", Verdict::Accepted);
    return {std::move(ops), std::move(notes_)};
  } catch (const Refusal& refusal) {
    return {{}, {}, refusal.note()};
  } catch (const CompileError& error) {
    return {{},
            {},
            Note{Verdict::Cpu, Rule::UnknownLimits,
                 cat("it has no form for the engine: ", error.what())}};
  }
}

// An op is accepted only if it is still itself, whether or not its rewrite said what it did.
void Lowering::note_change_of_kind(const std::vector<Op>& ops, Rule rule) {
  if (std::ranges::any_of(notes_,
                          [](const Note& note) { return note.verdict != Verdict::Accepted; }))
    return;
  std::vector<std::string> kinds;
  for (const Op& op : ops) {
    // Bools are held as 0 and 1, and are converted for the ops that give or take them.
    const bool converts = op.kind == "cast" || (op.kind == "greater" && source_->kind == "select");
    if (converts || op.is_constexpr() || has_trait(op, Trait::Reshapes)) continue;
    if (std::ranges::find(kinds, op.kind) == kinds.end()) kinds.push_back(op.kind);
  }
  if (kinds.empty() || kinds == std::vector{source_->kind}) return;
  note(rule, cat("it is built from ", join(kinds)));
}

Values Lowering::rewrite(const Op& op) {
  const EngineOp& row = row_for(op);
  if (!row.becomes.empty() && !op.results.empty()) note(row.rule, cat("it becomes ", row.becomes));
  return row.rewrite(*this, op);
}

ValuePtr Lowering::emit(std::string kind, std::vector<mil::Argument> args) {
  Op op{std::move(kind), std::move(args)};
  if (weights_.defines_weights(op)) return weights_.derive(std::move(op));
  return rewrite(op)[0];
}

ValuePtr Lowering::scalar(const ValuePtr&, double value) const {
  return mil::scalar_value(DType::Float32, value);
}

ValuePtr Lowering::native(std::string kind, std::vector<mil::Argument> args) {
  Op op{std::move(kind), std::move(args)};
  for (mil::Argument& argument : op.args) {
    const Role role = parameter_of(op, argument.name).role;
    // A model may feed a coefficient or give an integer, but the engine takes only fp16 constants.
    const bool is_coefficient = role == Role::Coefficient;
    for (ValuePtr& value : argument.values) {
      if (!is_fixed(value)) {
        if (is_coefficient)
          refuse(Rule::ExplicitParameters, "its ", argument.name, " is known only at run time");
        continue;
      }
      const DType dtype = value->type.dtype;
      if (is_coefficient || is_float(dtype) || (dtype == DType::Bool && role == Role::Data)) {
        if (const double size = std::abs(scalar_of(value).value_or(0)); size > 0 && size < 0x1p-24)
          note(Rule::Fp16Range, "a constant too small for fp16 becomes 6e-8");
        value = weights_.half(value);
      } else if (!value->constant) {
        value = mil::make_value(weights_.expanded(value));
      }
    }
  }
  return builder_.add(std::move(op)).results[0];
}

double Lowering::peak_of_activations() {
  const Op& op = *source_;
  if (op.kind != "conv" && op.kind != "linear" && op.kind != "matmul") return kHalfMax;
  return ranges_.of(op.input(op.has("y") && is_fixed(op.input("x")) ? "y" : "x")).peak();
}

std::pair<ValuePtr, ValuePtr> Lowering::with_kernel(const ValuePtr& x, const ValuePtr& weight) {
  KernelForm form = choose_kernel_form(
      weights_, weight, [this] { return peak_of_activations(); }, target_);
  if (form.note) note(form.note->rule, form.note->message, form.note->verdict);
  if (!form.compressed) return {x, weight};
  const ValuePtr input = scale(x, form.input_factor);
  return {input, builder_.add(std::move(*form.compressed)).results[0]};
}

void Lowering::note(Rule rule, std::string message, Verdict verdict) {
  Note entry{verdict, rule, std::move(message)};
  if (std::ranges::find(notes_, entry) == notes_.end()) notes_.push_back(std::move(entry));
}

}  // namespace aneext::compiler
