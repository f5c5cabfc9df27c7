#include "mil/op_table.hpp"

#include <algorithm>
#include <array>
#include <string>

#include "mil/ops/schema.hpp"

namespace aneext::mil {
namespace {

ops::Table all_ops() {
  using namespace ops;
  Table table;
  for (const auto add :
       {add_compression_ops, add_control_ops, add_elementwise_ops, add_generator_ops, add_image_ops,
        add_indexing_ops, add_joining_ops, add_linear_ops, add_rearranging_ops, add_recurrent_ops,
        add_reduction_ops, add_reshaping_ops, add_slice_ops, add_window_ops}) {
    add(table);
  }
  std::sort(table.begin(), table.end(),
            [](const OpSchema& a, const OpSchema& b) { return a.name < b.name; });
  return table;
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

void check_argument(const OpSchema& schema, const Argument& argument) {
  const auto parameter =
      std::find_if(schema.parameters.begin(), schema.parameters.end(),
                   [&](const Parameter& candidate) { return candidate.name == argument.name; });
  if (parameter == schema.parameters.end()) {
    std::vector<std::string> names;
    names.reserve(schema.parameters.size());
    for (const Parameter& known : schema.parameters) names.emplace_back(known.name);
    fail("there is no argument ", quote(argument.name), "; it takes ", join(names));
  }
  if (!parameter->variadic && argument.values.size() != 1) {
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
    if (!in_domain(type, parameter->domain)) {
      fail(quote(argument.name), " must be ", kDomains[static_cast<std::size_t>(parameter->domain)],
           ", not ", to_string(type));
    }
    if (parameter->single && is_static(type.shape) && element_count(type.shape) != 1) {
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

}  // namespace

std::span<const OpSchema> op_table() {
  // Never destroyed: another thread can still be compiling while the process exits.
  static const ops::Table* const table = new ops::Table(all_ops());
  return *table;
}

const OpSchema* find_op(std::string_view name) {
  const std::span<const OpSchema> table = op_table();
  const auto found =
      std::lower_bound(table.begin(), table.end(), name,
                       [](const OpSchema& row, std::string_view key) { return row.name < key; });
  return found != table.end() && found->name == name ? &*found : nullptr;
}

void fill_defaults(Op& op) {
  const OpSchema& schema = schema_of(op);
  check_arguments(schema, op);
  for (const Parameter& parameter : schema.parameters) {
    if (parameter.default_value == nullptr || op.has(parameter.name)) continue;
    if (const ValuePtr value = parameter.default_value(op)) {
      op.args.emplace_back(std::string(parameter.name), value);
    }
  }
}

std::vector<Type> infer_types(const Op& op) {
  const OpSchema& schema = schema_of(op);
  check_arguments(schema, op);
  const std::size_t blocks = op.kind == "cond" || op.kind == "while_loop" ? 2 : 0;
  if (op.blocks.size() != blocks) fail("it takes ", blocks, " blocks, not ", op.blocks.size());
  std::vector<Type> types = schema.infer(op);
  for (const Type& type : types) require_within_limits(type);
  return types;
}

}  // namespace aneext::mil
