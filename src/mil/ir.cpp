#include "mil/ir.hpp"

#include "core/text.hpp"

namespace aneext::mil {
namespace {

const Constant& single_element(const Op& op, std::string_view name) {
  const Constant& value = op.constant(name);
  if (!value.type.is_tensor() || value.count() != 1) {
    fail("argument ", quote(name), " must be a single value, not ", to_string(value.type));
  }
  return value;
}

}  // namespace

ValuePtr make_value(Type type, std::string name) {
  return std::make_shared<const Value>(Value{std::move(name), std::move(type)});
}

ValuePtr make_value(ConstantPtr constant, std::string name) {
  Type type = constant->type;
  return std::make_shared<const Value>(
      Value{std::move(name), std::move(type), std::move(constant)});
}

const Argument* Op::find(std::string_view name) const {
  for (const Argument& argument : args) {
    if (argument.name == name) return &argument;
  }
  return nullptr;
}

void Op::set(Argument argument) {
  erase(argument.name);
  args.push_back(std::move(argument));
}

void Op::erase(std::string_view name) {
  std::erase_if(args, [&](const Argument& argument) { return argument.name == name; });
}

const Constant* Op::known(std::string_view name) const {
  const Argument* argument = find(name);
  if (argument == nullptr || argument->values.size() != 1) return nullptr;
  const Constant* value = argument->values[0]->constant.get();
  return value != nullptr && value->has_data() ? value : nullptr;
}

const Values& Op::inputs(std::string_view name) const {
  const Argument* argument = find(name);
  if (argument == nullptr) fail("argument ", quote(name), " is missing");
  return argument->values;
}

const ValuePtr& Op::input(std::string_view name) const {
  const Values& values = inputs(name);
  if (values.size() != 1) fail("argument ", quote(name), " takes one value, not ", values.size());
  return values[0];
}

const Constant& Op::constant(std::string_view name) const {
  const Constant* value = input(name)->constant.get();
  if (value == nullptr) fail("argument ", quote(name), " must be a constant");
  if (!value->has_data()) fail("argument ", quote(name), " is in a weight file that was not read");
  return *value;
}

std::int64_t Op::integer(std::string_view name) const {
  return single_element(*this, name).integer();
}

std::vector<std::int64_t> Op::integers(std::string_view name) const {
  return constant(name).integers();
}

double Op::number(std::string_view name) const { return single_element(*this, name).number(); }

const std::string& Op::text(std::string_view name) const {
  const Constant& value = constant(name);
  if (value.strings.size() != 1) {
    fail("argument ", quote(name), " must be a string, not ", to_string(value.type));
  }
  return value.strings[0];
}

std::string Op::describe() const {
  std::string out = kind;
  if (!origin.label.empty()) out += cat(" ", quote(origin.label));
  if (origin.line > 0)
    out += cat(" (", origin.file ? escape_name(*origin.file) + ":" : "line ", origin.line, ")");
  return out;
}

const Function& Module::function(std::string_view name) const {
  std::vector<std::string> names;
  for (const Function& candidate : functions) {
    if (candidate.name == (name.empty() ? "main" : name)) return candidate;
    names.push_back(quote(candidate.name));
  }
  if (!name.empty()) {
    fail<InputError>("there is no function ", quote(name), "; the program has ", join(names));
  }
  if (functions.size() != 1) {
    fail<InputError>("the program has no \"main\"; choose one of ", join(names), " with function=");
  }
  return functions[0];
}

}  // namespace aneext::mil
