#include "mil/parser.hpp"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "core/limits.hpp"
#include "core/text.hpp"
#include "mil/composite.hpp"
#include "mil/lexer.hpp"
#include "mil/op_table.hpp"
#include "mil/value_parser.hpp"

namespace aneext::mil {
namespace {

struct Declaration {
  Token start;
  Type type;
  Token name;
};

// Generated programs that run on the engine are known to repeat a constant's definition.
bool same_literal(const ConstantPtr& a, const ConstantPtr& b) {
  return a && b && a->type == b->type && a->type.is_tensor() && !a->blob && !b->blob &&
         a->data.text() == b->data.text() && a->strings == b->strings;
}

class ProgramParser {
 public:
  ProgramParser(std::string_view text, const std::string& file, WeightFiles* weights)
      : lexer_(text, file), file_(std::make_shared<const std::string>(file)), weights_(weights) {}

  Module parse_module() {
    Module module;
    if (!lexer_.accept("program")) lexer_.reject_next("MIL text, which starts with 'program'");
    lexer_.expect("(");
    if (!lexer_.peek().text.starts_with("1.")) lexer_.reject_next("a version such as 1.3");
    module.version = lexer_.next().text;
    lexer_.expect(")");
    module.attributes = parse_attribute_list(lexer_, weights_);
    lexer_.enter("{");
    do {
      module.functions.push_back(parse_function());
    } while (!lexer_.at("}"));
    lexer_.leave("}");
    lexer_.expect(Token::Kind::End, "the end of the text");
    return module;
  }

 private:
  Function parse_function() {
    Function function;
    lexer_.expect("func");
    const Token name = lexer_.expect(Token::Kind::Word, "the name of a function");
    if (!function_names_.insert(name.text).second) {
      lexer_.reject(name, cat("function ", quote(name.text), " is defined twice"));
    }
    function.name = name.text;
    lexer_.expect("<");
    if (!lexer_.peek().text.starts_with("ios")) lexer_.reject_next("an opset such as ios18");
    function.opset = lexer_.next().text;
    lexer_.expect(">");
    function.body = parse_block(&function);
    lexer_.expect(";");
    for (const ValuePtr& param : function.body.params) function.inputs.push_back({param->name});
    for (const ValuePtr& result : function.body.results) function.outputs.push_back(result->name);
    return function;
  }

  /// The body of `function`, or an op's block if that is null.
  Block parse_block(Function* function) {
    Block block;
    const std::size_t outer_names = defined_.size();
    lexer_.list("(", ")", [&] {
      const Declaration param = parse_declaration();
      block.params.push_back(
          define(param.name, make_value(param.type, std::string(param.name.text))));
    });
    if (function != nullptr) function->attributes = parse_attribute_list(lexer_, weights_);
    lexer_.enter("{");
    while (!lexer_.at("}")) block.ops.push_back(parse_statement());
    lexer_.leave("}");
    lexer_.expect("->");
    std::unordered_set<std::string_view> returned;
    lexer_.list("(", ")", [&] {
      const Token name = lexer_.peek();
      block.results.push_back(parse_reference());
      if (function != nullptr && !returned.insert(name.text).second) {
        lexer_.reject(name, cat("output ", quote(name.text), " is listed twice"));
      }
    });
    for (; defined_.size() > outer_names; defined_.pop_back()) scope_.erase(defined_.back());
    return block;
  }

  Declaration parse_declaration() {
    const Token start = lexer_.peek();
    Type type = parse_type(lexer_);
    return {start, std::move(type), lexer_.expect(Token::Kind::Word, "a name")};
  }

  Op parse_statement() {
    std::vector<Declaration> declared;
    if (lexer_.peek_second().text != "(") {
      do {
        declared.push_back(parse_declaration());
      } while (lexer_.accept(","));
      lexer_.expect("=");
    }
    const Token kind = lexer_.expect(Token::Kind::Word, "the name of an op");
    Op op{std::string(kind.text)};
    op.origin = {file_, kind.line, declared.empty() ? "" : std::string(declared[0].name.text)};
    parse_arguments(op);
    op.attributes = parse_attribute_list(lexer_, weights_);
    while (lexer_.at("(")) op.blocks.push_back(parse_block(nullptr));
    lexer_.expect(";");

    const ConstantPtr constant = op.kind == "const" ? take_value(op, kind) : nullptr;
    move_operands_to_arguments(op, kind);
    check_declared(kind, declared, constant ? std::vector{constant->type} : infer(op, kind));
    for (Declaration& result : declared) {
      std::string name(result.name.text);
      op.results.push_back(define(result.name, constant
                                                   ? make_value(constant, name)
                                                   : make_value(std::move(result.type), name)));
    }
    return op;
  }

  void parse_arguments(Op& op) {
    std::unordered_set<std::string_view> names;
    lexer_.list("(", ")", [&] {
      const Token name = lexer_.expect(Token::Kind::Word, "the name of an argument");
      if (!names.insert(name.text).second) {
        lexer_.reject(name, cat("argument ", quote(name.text), " is given twice"));
      }
      lexer_.expect("=");
      Values values;
      parse_operands(values);
      op.args.emplace_back(std::string(name.text), std::move(values));
    });
  }

  void parse_operands(Values& values) {
    const std::string_view after = lexer_.peek_second().text;
    if (lexer_.at("(")) {
      lexer_.list("(", ")", [&] { parse_operands(values); });
    } else if (after == "(" || after == "<") {
      values.push_back(make_value(parse_value(lexer_, weights_)));
    } else {
      values.push_back(parse_reference());
    }
  }

  ValuePtr parse_reference() {
    const Token name =
        lexer_.expect(Token::Kind::Word, "a variable, or a typed value such as int32(1)");
    const auto found = scope_.find(name.text);
    if (found == scope_.end()) lexer_.reject(name, cat(quote(name.text), " is not defined"));
    return found->second;
  }

  ValuePtr define(const Token& name, ValuePtr value) {
    const auto [entry, is_new] = scope_.emplace(name.text, value);
    if (is_new) {
      defined_.push_back(name.text);
    } else if (!same_literal(entry->second->constant, value->constant)) {
      lexer_.reject(name, cat(quote(name.text), " is defined twice"));
    }
    return value;
  }

  ConstantPtr take_value(Op& op, const Token& kind) const {
    const auto found = std::ranges::find(op.attributes, "val", &Attribute::name);
    if (found == op.attributes.end() || !op.args.empty() || !op.blocks.empty()) {
      lexer_.reject(kind, "a constant is written const()[val = ...]");
    }
    ConstantPtr value = found->value;
    op.attributes.erase(found);
    return value;
  }

  // Only the ios16 `constexpr_*` ops have operands among their attributes. Any other op would
  // take the default in place of such a value.
  void move_operands_to_arguments(Op& op, const Token& kind) const {
    const OpSchema* schema = find_op(op.kind);
    if (schema == nullptr) return;
    for (const Parameter& parameter : schema->parameters) {
      std::erase_if(op.attributes, [&](const Attribute& attribute) {
        if (attribute.name != parameter.name) return false;
        if (op.has(attribute.name)) {
          lexer_.reject(kind, cat("argument ", quote(attribute.name), " is given twice"));
        }
        if (!op.is_constexpr()) {
          lexer_.reject(kind, cat(quote(attribute.name), " is an argument of ", op.kind,
                                  ", not an attribute; write it inside the parentheses"));
        }
        op.set({attribute.name, make_value(attribute.value)});
        return true;
      });
    }
  }

  std::vector<Type> infer(Op& op, const Token& kind) const {
    // The op keeps only the arguments that were written, so that it prints as it was read.
    const std::vector<Argument> written = op.args;
    try {
      if (is_composite(op)) fail(quote(op.kind), " is not a supported op");
      fill_defaults(op);
      std::vector<Type> types = infer_types(op);
      op.args = written;
      return types;
    } catch (const CompileError& error) {
      lexer_.reject(kind, cat(op.kind, ": ", error.what()));
    }
  }

  void check_declared(const Token& kind, const std::vector<Declaration>& declared,
                      const std::vector<Type>& inferred) const {
    if (declared.size() != inferred.size()) {
      lexer_.reject(kind, cat(kind.text, " has ", inferred.size(), " result(s), but ",
                              declared.size(), " are declared"));
    }
    for (std::size_t i = 0; i < declared.size(); ++i) {
      if (compatible(declared[i].type, inferred[i])) continue;
      lexer_.reject(declared[i].start,
                    cat(quote(declared[i].name.text), " is declared ", to_string(declared[i].type),
                        ", but ", kind.text, " gives ", to_string(inferred[i])));
    }
  }

  Lexer lexer_;
  std::shared_ptr<const std::string> file_;
  WeightFiles* weights_;
  std::unordered_map<std::string_view, ValuePtr> scope_;
  std::vector<std::string_view> defined_;  // the names of `scope_`, innermost last
  std::unordered_set<std::string_view> function_names_;
};

// Counting comes first, because building that many ops takes seconds and gigabytes.
void refuse_too_many_ops(std::string_view text, const std::string& file) {
  Lexer lexer(text, file);
  if (static_cast<std::size_t>(std::ranges::count(text, ';')) <= limits::kOps) return;
  std::int64_t depth = 0;
  for (std::size_t count = 0; lexer.peek().kind != Token::Kind::End; lexer.next()) {
    depth += int{lexer.at("{")} - int{lexer.at("}")};
    // At depth 1 a semicolon ends a function, not an op.
    if (depth != 1 && lexer.at(";") && ++count > limits::kOps) {
      lexer.reject(lexer.peek(), cat("the program passes the limit of ", limits::kOps, " ops"));
    }
  }
}

}  // namespace

Module parse(std::string_view text, const std::string& file, WeightFiles* weights) {
  refuse_too_many_ops(text, file);
  return ProgramParser(text, file, weights).parse_module();
}

std::vector<Attribute> parse_attributes(std::string_view text, const std::string& file,
                                        WeightFiles* weights) {
  Lexer lexer(text, file);
  if (!lexer.at("[")) lexer.reject_next("'['");
  std::vector<Attribute> attributes = parse_attribute_list(lexer, weights);
  lexer.expect(Token::Kind::End, "the end of the text");
  return attributes;
}

}  // namespace aneext::mil
