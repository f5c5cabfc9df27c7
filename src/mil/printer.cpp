#include "mil/printer.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/dtype.hpp"
#include "core/text.hpp"
#include "mil/composite.hpp"
#include "mil/lexer.hpp"
#include "mil/names.hpp"
#include "mil/op_table.hpp"

namespace aneext::mil {
namespace {

// As C's "%a", which follows the locale. Every fp16 and fp32 value is a normal double.
std::string hex_float(double value) {
  if (std::isnan(value)) return "nan";
  const std::string sign = std::signbit(value) ? "-" : "";
  if (std::isinf(value)) return sign + "inf";
  if (value == 0) return sign + "0x0p+0";
  int exponent = 0;
  const double fraction = std::frexp(value, &exponent);
  std::string digits;
  for (auto bits = std::bit_cast<std::uint64_t>(fraction) << 12; bits != 0; bits <<= 4) {
    digits += "0123456789abcdef"[bits >> 60];
  }
  return cat(sign, "0x1", digits.empty() ? "" : ".", digits, exponent >= 1 ? "p+" : "p",
             exponent - 1);
}

bool operands_are_attributes(const Op& op) {
  const bool from_ios16 = op.kind == "constexpr_affine_dequantize" || op.kind == "constexpr_cast" ||
                          (op.is_constexpr() && op.has("shape"));
  return from_ios16 && std::ranges::all_of(op.args, [](const Argument& argument) {
           return argument.values.size() == 1 && argument.values[0]->constant;
         });
}

bool takes_list(const Op& op, const Argument& argument) {
  const OpSchema* schema = find_op(op.kind);
  return argument.values.size() != 1 ||
         (schema != nullptr && std::ranges::any_of(schema->parameters, [&](const Parameter& p) {
            return p.variadic && p.name == argument.name;
          }));
}

template <class Named>
std::vector<Named> sorted_by_name(std::vector<Named> items) {
  std::ranges::sort(items, {}, &Named::name);
  return items;
}

class TextWriter {
 public:
  explicit TextWriter(bool scalars_as_tensors) : scalars_as_tensors_(scalars_as_tensors) {}

  std::string take() { return std::move(out_); }

  void write_module(const Module& module) {
    out_ += cat("program(", module.version, ")\n");
    write_attributes(module.attributes);
    out_ += module.attributes.empty() ? "{\n" : "\n{\n";
    for (const Function& function : module.functions) write_function(function);
    out_ += "}\n";
  }

  void write_outline(Function function) {
    outline_ = true;
    define_results(function);
    names_ = assign_names(function);
    write_declarations("(", function.body.params, ") ");
    write_body(function.body, 0);
    out_ += '\n';
  }

  void write_attributes(const std::vector<Attribute>& attributes) {
    if (attributes.empty()) return;
    write_list("[", sorted_by_name(attributes), "]", [&](const Attribute& attribute) {
      out_ += cat(attribute.name, " = ");
      write_value(*attribute.value);
    });
  }

 private:
  template <class Items, class WriteItem>
  void write_list(std::string_view open, const Items& items, std::string_view close,
                  const WriteItem& write_item) {
    out_ += open;
    for (const auto& item : items) {
      if (&item != items.data()) out_ += ", ";
      write_item(item);
    }
    out_ += close;
  }

  void write_function(Function function) {
    expand_composites(function.body);
    define_results(function);
    names_ = assign_names(function);
    const std::string name = is_identifier(function.name) ? function.name : "main";
    out_ += cat("    func ", name, "<", function.opset, ">");
    write_declarations("(", function.body.params, ") ");
    write_attributes(function.attributes);
    if (!function.attributes.empty()) out_ += ' ';
    write_body(function.body, 8);
    out_ += ";\n";
  }

  void write_body(const Block& block, std::size_t indent) {
    out_ += "{\n";
    for (const Op& op : block.ops) write_op(op, indent + 4);
    out_.append(indent, ' ');
    write_list("} -> (", block.results, ")", [&](const ValuePtr& value) { write_operand(value); });
  }

  void write_op(const Op& op, std::size_t indent) {
    out_.append(indent, ' ');
    write_declarations("", op.results, op.results.empty() ? "" : " = ");
    out_ += op.kind;
    std::vector<Attribute> attributes = op.attributes;
    if (op.kind == "const") attributes.push_back({"val", op.results[0]->constant});
    if (operands_are_attributes(op)) {
      for (const Argument& operand : op.args) {
        attributes.push_back({operand.name, operand.values[0]->constant});
      }
      out_ += "()";
    } else {
      write_list("(", sorted_by_name(op.args), ")", [&](const Argument& argument) {
        const bool list = takes_list(op, argument);
        write_list(argument.name + (list ? " = (" : " = "), argument.values, list ? ")" : "",
                   [&](const ValuePtr& value) { write_operand(value); });
      });
    }
    write_attributes(attributes);
    for (const Block& block : op.blocks) {
      out_ += '\n';
      out_.append(indent + 4, ' ');
      write_declarations("(", block.params, ") ");
      write_body(block, indent + 4);
    }
    out_ += ";\n";
  }

  void write_declarations(std::string_view open, const Values& values, std::string_view close) {
    write_list(open, values, close, [&](const ValuePtr& value) {
      out_ += cat(spell(value->type), " ", names_.at(value.get()));
    });
  }

  void write_operand(const ValuePtr& value) {
    if (const auto found = names_.find(value.get()); found != names_.end()) {
      out_ += found->second;
    } else if (value->constant) {
      write_value(*value->constant);
    } else {
      fail("the program uses ", quote(value->name), " without defining it");
    }
  }

  std::string spell(const Type& type) const {
    return outline_ && type.is_tensor() ? cat(mil_name(type.dtype), type.shape)
                                        : to_string(type, scalars_as_tensors_);
  }

  void write_value(const Constant& value) {
    if (outline_ && value.type.is_tensor()) {
      if (value.has_data() && value.count() <= 16) return write_literal(value);
      out_ += spell(value.type);
      return;
    }
    out_ += cat(to_string(value.type, scalars_as_tensors_), "(");
    if (value.blob) {
      out_ += cat("BLOBFILE(path = ", to_string({DType::String}, scalars_as_tensors_), "(",
                  quote(value.blob->path),
                  "), offset = ", to_string({DType::UInt64}, scalars_as_tensors_), "(",
                  value.blob->offset, "))");
    } else {
      write_literal(value);
    }
    out_ += ')';
  }

  void write_literal(const Constant& value) {
    const auto write_item = [&](const ConstantPtr& item) { write_literal(*item); };
    if (value.type.is_tensor() && value.count() == 0) {
      out_ += "[]";
    } else if (value.type.is_tensor()) {
      std::int64_t index = 0;
      write_elements(value, 0, index);
    } else if (value.type.kind == Type::Kind::Dict) {
      out_ += '{';
      for (std::size_t i = 0; i < value.items.size(); i += 2) {
        write_list(i > 0 ? ", {" : "{", std::span(value.items).subspan(i, 2), "}", write_item);
      }
      out_ += '}';
    } else {
      const bool tuple = value.type.kind == Type::Kind::Tuple;
      write_list(tuple ? "(" : "[", value.items, tuple ? ")" : "]", write_item);
    }
  }

  void write_elements(const Constant& value, std::size_t axis, std::int64_t& index) {
    const DType dtype = value.type.dtype;
    if (axis < value.type.rank()) {
      out_ += '[';
      for (std::int64_t i = 0; i < value.type.shape[axis]; ++i) {
        if (i > 0) out_ += ", ";
        write_elements(value, axis + 1, index);
      }
      out_ += ']';
    } else if (dtype == DType::String) {
      out_ += quote(value.strings[static_cast<std::size_t>(index++)]);
    } else if (dtype == DType::Bool) {
      out_ += value.integer(index++) != 0 ? "true" : "false";
    } else {
      out_ += !is_float(dtype) ? cat(value.integer(index++))
              : outline_       ? cat(value.number(index++))
                               : hex_float(value.number(index++));
    }
  }

  bool scalars_as_tensors_;
  bool outline_ = false;
  Names names_;
  std::string out_;
};

}  // namespace

std::string print(const Module& module) {
  TextWriter writer(module.version == "1.0");
  writer.write_module(module);
  return writer.take();
}

std::string print_ir(const Block& block) {
  Function function{.body = block};
  for (const ValuePtr& param : block.params) function.inputs.push_back({param->name});
  for (const ValuePtr& result : block.results) function.outputs.push_back(result->name);
  TextWriter writer(false);
  writer.write_outline(std::move(function));
  return writer.take();
}

std::string print_attributes(std::span<const Attribute> attributes) {
  TextWriter writer(false);
  writer.write_attributes({attributes.begin(), attributes.end()});
  return writer.take();
}

}  // namespace aneext::mil
