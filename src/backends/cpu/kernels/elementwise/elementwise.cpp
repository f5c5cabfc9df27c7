#include "backends/cpu/kernels/elementwise/elementwise.hpp"

#include <algorithm>
#include <cmath>
#include <string>
#include <unordered_map>
#include <vector>

#include "backends/cpu/kernels/elementwise/expression.hpp"
#include "backends/cpu/kernels/integers.hpp"
#include "backends/cpu/kernels/registry.hpp"
#include "backends/cpu/plan/planner.hpp"
#include "core/dtype.hpp"
#include "core/text.hpp"
#include "mil/builder.hpp"
#include "mil/composite.hpp"
#include "mil/op_table.hpp"

namespace aneext::backends::cpu {
namespace {

/// The operands of an elementwise op, in the order in which its map takes them.
std::vector<std::string_view> operand_names(const mil::Op& op) {
  std::vector<std::string_view> names;
  for (const mil::Parameter& parameter : mil::find_op(op.kind)->parameters) {
    if (parameter.role != mil::Role::Option) names.push_back(parameter.name);
  }
  return names;
}

/// Spells elementwise ops as the maps of one expression.
class ElementwiseLowering {
 public:
  using Term = Expression::Term;

  explicit ElementwiseLowering(OpContext& context) : context_(context) {}

  void add(const mil::Op& op) { last_ = terms_[op.results[0].get()] = lower(op); }
  void emit() { expression_.emit(context_, last_); }

 private:
  Term read(const mil::ValuePtr& value, std::size_t trailing = 0) {
    const auto found = terms_.find(value.get());
    return found != terms_.end() ? found->second : expression_.operand(value, trailing);
  }

  /// A vector with one element for each channel, which is axis 1.
  Term read_channels(const mil::Op& op, const mil::ValuePtr& value) {
    return read(value, std::max<std::size_t>(op.type("x").rank(), 2) - 2);
  }

  Term wrap(Term term, DType dtype) {
    if (bit_width(dtype) >= 32 || dtype == DType::Bool) return term;
    const IntegerRange range = integer_range(dtype);
    return expression_.apply(
        "wrap_int", {term, read(mil::int_value(range.min)), read(mil::int_value(range.max))});
  }

  Term convert(Term term, DType from, DType to) {
    if (from == to) return term;
    if (is_float(to)) {
      if (is_float(from)) return term;
      return expression_.apply(from == DType::UInt32 ? "unsigned_to_float" : "to_float", {term});
    }
    if (to == DType::Bool) {
      return expression_.apply(is_float(from) ? "to_bool" : "to_bool_int", {term});
    }
    if (is_float(from)) {
      if (to == DType::Int32) return expression_.apply("cast_int32", {term});
      term = expression_.apply(to == DType::UInt32 ? "to_unsigned" : "to_int", {term});
    }
    return wrap(term, to);
  }

  Term read_as(const mil::ValuePtr& value, DType dtype) {
    return convert(read(value), value->type.dtype, dtype);
  }

  Term lower(const mil::Op& op) {
    const DType result = op.results[0]->type.dtype;
    if (op.kind == "cast") return read_as(op.input("x"), result);
    if (op.kind == "batch_norm") return lower_batch_norm(op);
    if (op.kind == "select") {
      return expression_.apply(
          "select", {read_as(op.input("cond"), DType::Bool), read_as(op.input("a"), result),
                     read_as(op.input("b"), result)});
    }
    const std::vector<std::string_view> names = operand_names(op);
    if (!is_float(op.type("x").dtype)) {
      if (!IntegerType(result).wraps() && Expression::has_map(op.kind + "_int32")) {
        return lower_integers(op, op.kind + "_int32", names);
      }
      const std::string kind = op.kind == "threshold" ? "maximum" : op.kind;
      if (op.type("x").dtype == DType::UInt32 && Expression::has_map(kind + "_uint")) {
        return lower_integers(op, kind + "_uint", names);
      }
      if (Expression::has_map(kind + "_int")) return lower_integers(op, kind + "_int", names);
    }
    return lower_floats(op, names);
  }

  Term lower_integers(const mil::Op& op, const std::string& map,
                      const std::vector<std::string_view>& names) {
    const DType dtype = op.type("x").dtype;
    if (dtype == DType::UInt64 && op.kind == "sub") fail("the CPU cannot compute it on ", dtype);
    std::vector<Term> terms;
    terms.reserve(names.size());
    for (const std::string_view name : names)
      terms.push_back(read_saturated(op.input(name), dtype));
    return wrap(expression_.apply(map, terms), op.results[0]->type.dtype);
  }

  /// The bounds of a clip can be of another type. Converting them, and not x, keeps x exact.
  Term read_saturated(const mil::ValuePtr& value, DType dtype) {
    const Term term = read(value);
    const DType own = value->type.dtype;
    const bool is_unsigned = dtype == DType::UInt32;
    if (is_float(own)) return expression_.apply(is_unsigned ? "to_unsigned" : "to_int", {term});
    if ((own == DType::UInt32) == is_unsigned) return term;
    return is_unsigned ? expression_.apply("maximum_int", {term, read(mil::int_value(0))})
                       : expression_.apply("minimum_uint", {term, read(mil::int_value(INT32_MAX))});
  }

  Term lower_floats(const mil::Op& op, std::vector<std::string_view> names) {
    std::string_view map = op.kind;
    if (map == "prelu") {
      map = "leaky_relu";
    } else if (map == "gelu") {
      const std::string& mode = op.text("mode");
      if (mode != "EXACT") map = mode == "TANH_APPROXIMATION" ? "gelu_tanh" : "gelu_sigmoid";
    } else if (const mil::Constant* power = map == "pow" ? op.known("y") : nullptr) {
      const double exponent = power->count() == 1 ? power->number() : 0;
      map = exponent == 2 ? "square" : exponent == 3 ? "cube" : exponent == 0.5 ? "sqrt" : map;
      if (map != "pow") names.pop_back();
    }
    const bool by_channel = op.kind == "prelu" || op.kind == "softplus_parametric";
    std::vector<Term> terms;
    terms.reserve(names.size());
    for (const std::string_view name : names) {
      terms.push_back(by_channel && name != "x" ? read_channels(op, op.input(name))
                                                : read_as(op.input(name), DType::Float32));
    }
    const Term term = expression_.apply(map, terms);
    const DType result = op.results[0]->type.dtype;
    return result == DType::Bool ? term : convert(term, DType::Float32, result);
  }

  Term lower_batch_norm(const mil::Op& op) {
    const auto channels = [&](const char* name) { return read_channels(op, op.input(name)); };
    Term term = expression_.apply("sub", {read(op.input("x")), channels("mean")});
    Term scale;
    if (const mil::Constant* variance = op.known("variance")) {
      const auto epsilon = static_cast<float>(op.number("epsilon"));
      std::vector<float> factors = variance->floats();
      for (float& factor : factors) factor = 1 / std::sqrt(factor + epsilon);
      scale = read_channels(op, mil::make_value(mil::make_constant(
                                    DType::Float32, variance->type.shape, Bytes::adopt(factors))));
    } else {
      scale = expression_.apply("rsqrt", {channels("variance"), read(op.input("epsilon"))});
    }
    term = expression_.apply("mul", {term, scale});
    if (op.has("gamma") && op.has("beta")) {
      return expression_.apply("linear_activation", {term, channels("gamma"), channels("beta")});
    }
    if (op.has("gamma")) return expression_.apply("mul", {term, channels("gamma")});
    return op.has("beta") ? expression_.apply("add", {term, channels("beta")}) : term;
  }

  OpContext& context_;
  Expression expression_;
  std::unordered_map<const mil::Value*, Term> terms_;
  Term last_;
};

void plan_elementwise(OpContext& context) {
  ElementwiseLowering lowering(context);
  lowering.add(context.op());
  lowering.emit();
}

void plan_elementwise_chain(OpContext& context) {
  ElementwiseLowering lowering(context);
  const mil::Block& block = context.op().blocks[0];
  for (const mil::Op& op : block.ops) lowering.add(op);
  lowering.emit();
  for (const mil::Op& op : block.ops) context.planner().count_reads(op, -1);
}

void plan_cast(OpContext& context) {
  const mil::ValuePtr& x = context.op().input("x");
  const DType from = x->type.dtype;
  const DType to = context.output_dtype();
  if (from == to || (is_float(from) && is_float(to))) return context.alias(0, x);
  plan_elementwise(context);
}

}  // namespace

bool is_elementwise(const mil::Op& op) {
  if (is_composite(op) && !Expression::has_map(op.kind)) return false;  // It is expanded.
  // These three have coefficients for each channel.
  return mil::has_trait(op, mil::Trait::Elementwise) || op.kind == "batch_norm" ||
         op.kind == "prelu" || op.kind == "softplus_parametric";
}

void add_elementwise_kernels(KernelTable& table) {
  for (const mil::OpSchema& schema : mil::op_table()) {
    if (is_elementwise({.kind = std::string(schema.name)})) table[schema.name] = plan_elementwise;
  }
  table["cast"] = plan_cast;
  table[kElementwiseChain] = plan_elementwise_chain;
}

}  // namespace aneext::backends::cpu
