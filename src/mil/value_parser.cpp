#include "mil/value_parser.hpp"

#include <locale.h>  // NOLINT(modernize-deprecated-headers): newlocale is POSIX
#include <stdlib.h>  // NOLINT(modernize-deprecated-headers): so is strtod_l
#if __has_include(<xlocale.h>)
#include <xlocale.h>
#endif

#include <charconv>
#include <unordered_set>

#include "core/dtype.hpp"
#include "core/shape.hpp"
#include "core/text.hpp"
#include "mil/weights.hpp"

namespace aneext::mil {
namespace {

double parse_real(Lexer& lexer) {
  // The user's locale may have a decimal comma.
  static const locale_t c_locale = ::newlocale(LC_ALL_MASK, "C", nullptr);
  const std::string text(lexer.peek().text);
  char* end = nullptr;
  const double value = ::strtod_l(text.c_str(), &end, c_locale);
  if (text.empty() || end != text.c_str() + text.size()) lexer.reject_next("a number");
  lexer.next();
  return value;
}

std::int64_t parse_integer(Lexer& lexer, DType dtype) {
  std::string_view text = lexer.peek().text;
  if (text.starts_with('+')) text.remove_prefix(1);
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (text.empty() || end != text.data() + text.size()) lexer.reject_next("an integer");
  const IntegerRange range = integer_range(dtype);
  if (error != std::errc() || value < range.min || value > range.max) {
    lexer.reject(lexer.peek(), cat(text.substr(0, 40), " is out of range for ", mil_name(dtype)));
  }
  lexer.next();
  return value;
}

std::int64_t parse_dim(Lexer& lexer) {
  if (lexer.accept("?")) return kFreeDim;
  const Token token = lexer.peek();
  const std::int64_t dim = parse_integer(lexer, DType::Int32);
  if (dim < 0) lexer.reject(token, "a dimension cannot be negative; write ? for a free one");
  return dim;
}

DType parse_dtype(Lexer& lexer) {
  const std::optional<DType> dtype = dtype_from_name(lexer.peek().text);
  if (!dtype || mil_name(*dtype) != lexer.peek().text) {
    lexer.reject_next("a type such as fp16, int32 or tensor<fp16, [1, 8]>");
  }
  lexer.next();
  return *dtype;
}

Type parse_tensor_type(Lexer& lexer) {
  const Token start = lexer.next();
  Type type;
  lexer.enter("<");
  type.dtype = parse_dtype(lexer);
  lexer.expect(",");
  lexer.list("[", "]", [&] { type.shape.push_back(parse_dim(lexer)); });
  lexer.leave(">");
  try {
    require_within_limits(type);
  } catch (const CompileError& error) {
    lexer.reject(start, error.what());
  }
  return type;
}

/// Reads the elements of a tensor: nested by dimension, or in one flat list.
class TensorLiteral {
 public:
  TensorLiteral(Lexer& lexer, const Type& type) : lexer_(lexer), type_(type) {}

  ConstantPtr parse() {
    const Token start = lexer_.peek();
    read(0);
    Shape shape = found_;
    if (shape.size() <= 1 && element_count(type_.shape) == count_) shape = type_.shape;
    if (!shapes_compatible(shape, type_.shape)) {
      lexer_.reject(start,
                    cat("this value has shape ", shape, ", but its type is ", to_string(type_)));
    }
    if (type_.dtype == DType::String) {
      return std::make_shared<const Constant>(Constant{{type_.dtype, shape}, {}, strings_});
    }
    try {
      return is_float(type_.dtype) ? make_constant(type_.dtype, shape, reals_)
                                   : make_constant(type_.dtype, shape, integers_);
    } catch (const CompileError& error) {
      lexer_.reject(start, error.what());
    }
  }

 private:
  void read(std::size_t depth) {
    const Token start = lexer_.peek();
    const bool nested = lexer_.at("[");
    if (nested && depth == found_.size() && count_ == 0) found_.push_back(kFreeDim);
    if (nested != (depth < found_.size())) lexer_.reject(start, "the brackets nest unevenly");
    if (!nested) {
      read_element();
      return;
    }
    std::int64_t length = 0;
    lexer_.list("[", "]", [&] {
      read(depth + 1);
      ++length;
    });
    if (found_[depth] != kFreeDim && found_[depth] != length) {
      lexer_.reject(start, cat("this row has ", length, " values, the first has ", found_[depth]));
    }
    found_[depth] = length;
  }

  void read_element() {
    if (count_++ == capacity_) {
      lexer_.reject(lexer_.peek(), cat("this is one value more than ", to_string(type_), " holds"));
    }
    if (type_.dtype == DType::String) {
      strings_.push_back(lexer_.unescape(lexer_.expect(Token::Kind::String, "a string")));
    } else if (type_.dtype == DType::Bool) {
      if (!lexer_.at("true") && !lexer_.at("false")) lexer_.reject_next("true or false");
      integers_.push_back(lexer_.next().text == "true" ? 1 : 0);
    } else if (is_float(type_.dtype)) {
      reals_.push_back(parse_real(lexer_));
    } else {
      integers_.push_back(parse_integer(lexer_, type_.dtype));
    }
  }

  Lexer& lexer_;
  const Type& type_;
  std::int64_t capacity_ = element_count(type_.shape);
  Shape found_;
  std::int64_t count_ = 0;
  std::vector<double> reals_;
  std::vector<std::int64_t> integers_;
  std::vector<std::string> strings_;
};

ConstantPtr parse_literal(Lexer& lexer, const Type& type) {
  if (type.is_tensor()) return TensorLiteral(lexer, type).parse();
  const Token start = lexer.peek();
  Constant value{type};
  const auto read_fields = [&](std::string_view open, std::string_view close) {
    lexer.enter(open);
    for (std::size_t i = 0; i < type.elements.size(); ++i) {
      if (i > 0) lexer.expect(",");
      value.items.push_back(parse_literal(lexer, type.elements[i]));
    }
    lexer.leave(close);
  };
  if (type.kind == Type::Kind::Tuple) {
    read_fields("(", ")");
  } else if (type.kind == Type::Kind::Dict) {
    lexer.list("{", "}", [&] { read_fields("{", "}"); });
  } else if (type.kind == Type::Kind::List) {
    lexer.list("[", "]", [&] { value.items.push_back(parse_literal(lexer, type.elements[0])); });
    if (type.length != kFreeDim && type.length != std::ssize(value.items)) {
      lexer.reject(start, cat("this list has ", value.items.size(), " items, not ", type.length));
    }
  } else {
    lexer.reject(start, "a state cannot be a constant");
  }
  return std::make_shared<const Constant>(std::move(value));
}

ConstantPtr parse_blob_field(Lexer& lexer, std::string_view name, bool is_text) {
  lexer.expect(name);
  lexer.expect("=");
  const Token start = lexer.peek();
  const Type type = parse_type(lexer);
  if (!type.is_tensor() || type.rank() != 0 ||
      !(is_text ? type.dtype == DType::String : is_integer(type.dtype))) {
    lexer.reject(start, cat("a blob's ", name, " must be ", is_text ? "a string" : "a uint64"));
  }
  lexer.enter("(");
  ConstantPtr value = parse_literal(lexer, type);
  lexer.leave(")");
  return value;
}

ConstantPtr parse_blob(Lexer& lexer, const Type& type, WeightFiles* weights) {
  const Token start = lexer.next();
  if (!type.is_tensor() || type.dtype == DType::String || !is_static(type.shape)) {
    lexer.reject(start, cat("a blob cannot hold a ", to_string(type)));
  }
  BlobRef blob;
  lexer.enter("(");
  blob.path = parse_blob_field(lexer, "path", true)->strings[0];
  lexer.expect(",");
  blob.offset = static_cast<std::uint64_t>(parse_blob_field(lexer, "offset", false)->integer());
  lexer.leave(")");
  Constant value{type};
  try {
    if (weights != nullptr) value.data = weights->read(blob, type);
  } catch (const CompileError& error) {
    throw CompileError(lexer.locate(start, error.what()));
  }
  value.blob = std::move(blob);
  return std::make_shared<const Constant>(std::move(value));
}

}  // namespace

Type parse_type(Lexer& lexer) {
  const Token start = lexer.peek();
  if (lexer.at("tensor")) return parse_tensor_type(lexer);
  Type type;
  if (lexer.accept("state")) {
    lexer.enter("<");
    type = parse_type(lexer);
    lexer.leave(">");
    if (!type.is_tensor()) lexer.reject(start, "a state must hold a tensor");
    type.kind = Type::Kind::State;
  } else if (lexer.accept("list")) {
    type.kind = Type::Kind::List;
    lexer.enter("<");
    type.elements.push_back(parse_type(lexer));
    lexer.expect(",");
    type.length = parse_dim(lexer);
    lexer.leave(">");
  } else if (lexer.at("dict") || lexer.at("tuple")) {
    type.kind = lexer.next().text == "dict" ? Type::Kind::Dict : Type::Kind::Tuple;
    lexer.list("<", ">", [&] { type.elements.push_back(parse_type(lexer)); });
    if (type.kind == Type::Kind::Dict && type.elements.size() != 2) {
      lexer.reject(start, "a dict takes a key type and a value type");
    }
  } else {
    type.dtype = parse_dtype(lexer);
  }
  return type;
}

ConstantPtr parse_value(Lexer& lexer, WeightFiles* weights) {
  const Type type = parse_type(lexer);
  lexer.enter("(");
  ConstantPtr value =
      lexer.at("BLOBFILE") ? parse_blob(lexer, type, weights) : parse_literal(lexer, type);
  lexer.leave(")");
  return value;
}

std::vector<Attribute> parse_attribute_list(Lexer& lexer, WeightFiles* weights) {
  std::vector<Attribute> attributes;
  if (!lexer.at("[")) return attributes;
  std::unordered_set<std::string_view> names;
  lexer.list("[", "]", [&] {
    const Token name = lexer.expect(Token::Kind::Word, "the name of an attribute");
    if (!names.insert(name.text).second) {
      lexer.reject(name, cat("attribute ", quote(name.text), " is given twice"));
    }
    lexer.expect("=");
    attributes.push_back({std::string(name.text), parse_value(lexer, weights)});
  });
  return attributes;
}

}  // namespace aneext::mil
