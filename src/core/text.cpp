#include "core/text.hpp"

#include <algorithm>
#include <array>
#include <cstdio>

#include "core/utf8.hpp"

namespace aneext {

namespace detail {

void append(std::string& out, std::string_view text) { out += text; }

void append(std::string& out, char character) { out += character; }

void append(std::string& out, double number) {
  std::array<char, 32> digits{};
  std::snprintf(digits.data(), digits.size(), "%.7g", number);
  std::ranges::replace(digits, ',', '.');
  out += digits.data();
}

void append(std::string& out, DType dtype) { out += dtype_name(dtype); }

void append(std::string& out, std::span<const std::int64_t> shape) {
  out += '(';
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (axis > 0) out += ", ";
    out += shape[axis] == kFreeDim ? "?" : std::to_string(shape[axis]);
  }
  out += shape.size() == 1 ? ",)" : ")";
}

}  // namespace detail

namespace {

std::string hex_escape(const char* prefix, char32_t code, unsigned digits) {
  constexpr std::string_view kHexDigits = "0123456789abcdef";
  std::string out = prefix;
  while (digits-- > 0) out += kHexDigits[code >> (4 * digits) & 0xfU];
  return out;
}

enum class TextKind : std::uint8_t { Literal, Name, Message };

std::string escape_text(std::string_view text, TextKind kind) {
  const bool as_literal = kind == TextKind::Literal;
  std::string out;
  while (!text.empty()) {
    const std::size_t length = character_length(text);
    const std::string_view character = text.substr(0, std::max<std::size_t>(length, 1));
    text.remove_prefix(character.size());
    if (length == 0 && !as_literal) {
      out += hex_escape("\\x", static_cast<unsigned char>(character[0]), 2);
    } else if (character == "\n") {
      out += kind == TextKind::Message ? "\n" : "\\n";
    } else if (length > 0 && is_control(character)) {
      out += hex_escape("\\u", code_point(character), 4);
    } else {
      if (as_literal && (character == "\"" || character == "\\")) out += '\\';
      out += character;
    }
  }
  return out;
}

}  // namespace

std::string quote(std::string_view text) {
  return cat('"', escape_text(text, TextKind::Literal), '"');
}

std::string escape_name(std::string_view name) { return escape_text(name, TextKind::Name); }

std::string escape_message(std::string_view message) {
  return escape_text(message, TextKind::Message);
}

Error::Error(const std::string& message) : std::runtime_error(escape_message(message)) {}

std::string join(std::span<const std::string> parts, std::string_view separator) {
  std::string out;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (i > 0) out += separator;
    out += parts[i];
  }
  return out;
}

}  // namespace aneext
