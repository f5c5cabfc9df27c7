#include "mil/op_table.hpp"

#include <algorithm>
#include <array>
#include <string>

#include "mil/ops/schema.hpp"

namespace aneext::mil {
namespace {

std::vector<OpSchema> all_ops() {
  using namespace ops;
  Table table;
  for (const auto add : {add_composite_ops, add_compression_ops, add_control_ops,
                         add_elementwise_ops, add_generator_ops, add_image_ops, add_indexing_ops,
                         add_joining_ops, add_linear_ops, add_rearranging_ops, add_recurrent_ops,
                         add_reduction_ops, add_reshaping_ops, add_slice_ops, add_window_ops}) {
    add(table);
  }
  std::ranges::sort(table.rows, {}, &OpSchema::name);
  return table.rows;
}

const OpSchema& schema_of(const Op& op) {
  const OpSchema* schema = find_op(op.kind);
  if (schema == nullptr) fail(quote(op.kind), " is not a supported op");
  return *schema;
}

bool in_domain(const Type& type, Domain domain) {
  if (domain == Domain::Any) return true;
  if (domain == Domain::State) return type.is_state();
  if (domain == Domain::List) {
    return type.kind == Type::Kind::List && type.elements.size() == 1 &&
           type.elements[0].is_tensor();
  }
  if (!type.is_tensor()) return false;
  if (type.dtype == DType::String) return domain == Domain::Text;
  if (domain == Domain::Tensor) return true;
  if (type.dtype == DType::Bool) return domain == Domain::Bool;
  return domain == Domain::Number ||
         domain == (is_float(type.dtype) ? Domain::Float : Domain::Integer);
}

const Parameter& parameter_in(const OpSchema& schema, std::string_view name) {
  for (const Parameter& parameter : schema.parameters) {
    if (parameter.name == name) return parameter;
  }
  std::vector<std::string> names;
  names.reserve(schema.parameters.size());
  for (const Parameter& known : schema.parameters) names.emplace_back(known.name);
  fail("there is no argument ", quote(name), "; it takes ", join(names));
}

void check_argument(const OpSchema& schema, const Argument& argument) {
  const Parameter& parameter = parameter_in(schema, argument.name);
  if (!parameter.variadic && argument.values.size() != 1) {
    fail("argument ", quote(argument.name), " takes one value, not ", argument.values.size());
  }
  static constexpr std::array<std::string_view, 8> kDomains = {"of a float type",
                                                               "of an integer type",
                                                               "of a float or integer type",
                                                               "bool",
                                                               "a tensor of numbers",
                                                               "a string",
                                                               "a state",
                                                               "a list of tensors"};
  for (const ValuePtr& value : argument.values) {
    const Type& type = value->type;
    if (!in_domain(type, parameter.domain)) {
      fail(quote(argument.name), " must be ", kDomains[static_cast<std::size_t>(parameter.domain)],
           ", not ", to_string(type));
    }
    if (parameter.single && is_static(type.shape) && element_count(type.shape) != 1) {
      fail(quote(argument.name), " must be a single value, not ", to_string(type));
    }
  }
}

void check_arguments(const OpSchema& schema, const Op& op) {
  for (const Argument& argument : op.args) check_argument(schema, argument);
  for (const Parameter& parameter : schema.parameters) {
    if (parameter.required && !op.has(parameter.name)) {
      fail("argument ", quote(parameter.name), " is missing");
    }
  }
}

// Turns a `Default` into an operand of `op`, or null.
struct DefaultOperand {
  const Op& op;

  ValuePtr operator()(std::monostate) const { return nullptr; }
  ValuePtr operator()(bool value) const { return bool_value(value); }
  ValuePtr operator()(int value) const { return int_value(value); }
  ValuePtr operator()(float value) const { return scalar_value(DType::Float32, value); }
  ValuePtr operator()(std::string_view value) const { return text_value(std::string(value)); }
  ValuePtr operator()(ValuePtr (*compute)(const Op&)) const { return compute(op); }
  ValuePtr operator()(LikeX number) const {
    const bool half = op.type("x").dtype == DType::Float16;
    return scalar_value(half ? DType::Float16 : DType::Float32, number.value);
  }
};

// Every pass asks about every op, so this hashes only a name's length and three of its letters.
class OpIndex {
 public:
  OpIndex() {
    for (const OpSchema& row : op_table()) rows_[slot_of(row.name)] = &row;
  }

  const OpSchema* operator[](std::string_view name) const {
    return name.empty() ? nullptr : rows_[slot_of(name)];
  }

 private:
  std::size_t slot_of(std::string_view name) const {
    std::size_t slot = name.size();
    for (const char letter : {name.front(), name[name.size() / 2], name.back()})
      slot = slot * 31 + static_cast<unsigned char>(letter);
    for (;; ++slot) {
      slot %= rows_.size();
      if (rows_[slot] == nullptr || rows_[slot]->name == name) return slot;
    }
  }

  std::array<const OpSchema*, 1024> rows_{};
};

}  // namespace

std::span<const OpSchema> op_table() {
  // Never destroyed: another thread can still be compiling while the process exits.
  static const auto* const table = new std::vector<OpSchema>(all_ops());
  return *table;
}

const OpSchema* find_op(std::string_view name) {
  static const auto* const index = new OpIndex;
  return (*index)[name];
}

bool has_trait(const Op& op, Trait traits) {
  const OpSchema* schema = find_op(op.kind);
  return schema != nullptr &&
         (static_cast<unsigned>(schema->traits) & static_cast<unsigned>(traits)) != 0;
}

const Parameter& parameter_of(const Op& op, std::string_view argument) {
  return parameter_in(schema_of(op), argument);
}

Values operands_in_role(const Op& op, Role role) {
  const OpSchema& schema = schema_of(op);
  Values operands;
  for (const Argument& argument : op.args) {
    if (parameter_in(schema, argument.name).role != role) continue;
    operands.insert(operands.end(), argument.values.begin(), argument.values.end());
  }
  return operands;
}

void fill_defaults(Op& op) {
  const OpSchema& schema = schema_of(op);
  check_arguments(schema, op);
  for (const Parameter& parameter : schema.parameters) {
    if (parameter.required || op.has(parameter.name)) continue;
    if (const ValuePtr value = std::visit(DefaultOperand{op}, parameter.default_value)) {
      op.args.emplace_back(std::string(parameter.name), value);
    }
  }
}

bool has_defaults(const Op& op) {
  const OpSchema* schema = find_op(op.kind);
  if (schema == nullptr) return false;
  return op.args.size() == schema->parameters.size() ||
         std::ranges::all_of(schema->parameters, [&](const Parameter& parameter) {
           return op.has(parameter.name) ||
                  (!parameter.required &&
                   std::holds_alternative<std::monostate>(parameter.default_value));
         });
}

std::vector<Type> infer_types(const Op& op) {
  const OpSchema& schema = schema_of(op);
  check_arguments(schema, op);
  const std::size_t blocks = has_trait(op, Trait::ControlFlow) ? 2 : 0;
  if (op.blocks.size() != blocks) fail("it takes ", blocks, " blocks, not ", op.blocks.size());
  std::vector<Type> types = schema.infer(op);
  for (const Type& type : types) require_within_limits(type);
  return types;
}

}  // namespace aneext::mil
