#include "mil/builder.hpp"

#include "core/text.hpp"
#include "mil/op_table.hpp"

namespace aneext::mil {

ValuePtr int_value(std::int64_t value) {
  return make_value(make_constant(DType::Int32, {}, std::span<const std::int64_t>(&value, 1)));
}

ValuePtr ints_value(const std::vector<std::int64_t>& values) {
  return make_value(make_constant(DType::Int32, {std::ssize(values)}, values));
}

ValuePtr bool_value(bool value) { return scalar_value(DType::Bool, value ? 1 : 0); }

ValuePtr bools_value(const std::vector<bool>& values) {
  const std::vector<std::int64_t> bits(values.begin(), values.end());
  return make_value(make_constant(DType::Bool, {std::ssize(bits)}, bits));
}

ValuePtr text_value(std::string text) { return make_value(make_string(std::move(text))); }

ConstantPtr string_tensor(std::vector<std::string> texts) {
  const Type type{DType::String, {std::ssize(texts)}};
  return std::make_shared<const Constant>(Constant{type, {}, std::move(texts)});
}

ValuePtr scalar_value(DType dtype, double value) {
  return make_value(make_constant(dtype, {}, std::span<const double>(&value, 1)));
}

Op with_results(Op op) {
  std::vector<Type> types;
  try {
    fill_defaults(op);
    types = infer_types(op);
  } catch (const CompileError& error) {
    fail(op.describe(), ": ", error.what());
  }
  op.results.resize(types.size());
  for (std::size_t i = 0; i < types.size(); ++i) {
    op.results[i] = make_value(std::move(types[i]), op.results[i] ? op.results[i]->name : "");
  }
  return op;
}

ValuePtr Builder::add(std::string kind, std::vector<Argument> args) {
  const Op& added = add(Op{std::move(kind), std::move(args)});
  return added.results.empty() ? nullptr : added.results[0];
}

const Op& Builder::add(Op op) {
  if (op.origin.line == 0 && op.origin.label.empty()) op.origin = origin_;
  return ops_.emplace_back(with_results(std::move(op)));
}

}  // namespace aneext::mil
