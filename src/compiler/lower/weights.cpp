#include "compiler/lower/weights.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "backends/convert.hpp"
#include "backends/registry.hpp"
#include "compiler/rules/note.hpp"
#include "compiler/rules/target.hpp"
#include "core/dtype.hpp"
#include "core/half.hpp"
#include "mil/rearrange.hpp"

namespace aneext::compiler {

Weights::Weights() : pool_(backends::evaluate) {}

bool Weights::defines_weights(const Op& op) const {
  const auto is_tensor = [](const ValuePtr& value) { return value->type.is_tensor(); };
  bool fixed = op.blocks.empty() && !has_trait(op, Trait::Random) &&
               std::ranges::all_of(op.results, is_tensor);
  for (const mil::Argument& argument : op.args) {
    for (const ValuePtr& value : argument.values) fixed = fixed && is_fixed(value);
  }
  return fixed;
}

ValuePtr Weights::derive(Op op) {
  // Arithmetic on weights is done in fp32, whatever their types, and rounded once.
  if (!has_trait(op, Trait::MovesData) || op.has("values")) {
    for (mil::Argument& argument : op.args) {
      const bool is_data = parameter_of(op, argument.name).role == Role::Data;
      for (ValuePtr& value : argument.values) {
        const DType dtype = value->type.dtype;
        if (dtype == DType::Float32 || !(is_float(dtype) || (is_data && dtype == DType::Bool)))
          continue;
        value = derive({"cast", {{"x", value}, {"dtype", mil::text_value("fp32")}}});
      }
    }
  }
  add(derived_.emplace_back(mil::with_results(std::move(op))));
  return derived_.back().results[0];
}

const Op* Weights::definition(const ValuePtr& value) const {
  const auto* found = constants_.find(value);
  return found != nullptr ? found->op : nullptr;
}

mil::ConstantPtr Weights::expanded(const ValuePtr& value) {
  constexpr int kMaxSteps = 100;
  if (const auto* found = constants_.find(value)) {
    if (found->depth > kMaxSteps)
      refuse(Rule::WeightBytes, "a weight is computed in too many steps");
    if (found->max_elements > kEngineWeightBytes / 2)
      refuse(Rule::WeightBytes, "a weight is larger than a program holds");
  }
  return constants_.evaluate(value, evaluated_);
}

ValuePtr Weights::half(const ValuePtr& value) {
  if (value->constant && value->type.dtype == DType::Float16) return value;
  ValuePtr& result = halves_[constants_.identity(value)];
  if (!result) {
    const mil::ConstantPtr constant = narrowed(expanded(value));
    if (!constant)
      refuse(Rule::Fp16Range, "it has a constant past 65,504, the largest value of fp16");
    result = mil::make_value(constant, value->name);
  }
  return result;
}

mil::ConstantPtr narrowed(const mil::ConstantPtr& constant) {
  const DType dtype = constant->type.dtype;
  const Shape& shape = constant->type.shape;
  if (dtype == DType::Float16) return constant;
  if (!constant->has_data()) return mil::without_data(DType::Float16, shape);
  if (constant->count() == 1) {
    double value = constant->number();
    if (std::isfinite(value) && std::isinf(half_to_float(double_to_half(value)))) return nullptr;
    if (value != 0 && std::abs(value) < 0x1p-24) value = std::copysign(0x1p-24, value);
    return mil::make_constant(DType::Float16, shape, std::span<const double>(&value, 1));
  }
  if (dtype != DType::Float32) {
    return narrowed(mil::make_constant(DType::Float32, shape, constant->floats()));
  }
  const backends::View result =
      backends::allocate_view(backends::Layout::dense(DType::Float16, shape));
  try {
    backends::Conversion(Shape{constant->count()}, dtype, Shape{4}, DType::Float16, Shape{2},
                         backends::Overflow::Raise)
        .run(constant->data.data(), result.buffer->data());
  } catch (const InputError&) {
    return nullptr;
  }
  return backends::constant_of(result);
}

}  // namespace aneext::compiler
