#include "core/text.hpp"

#include <algorithm>
#include <array>
#include <cstdio>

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

std::string quote(std::string_view text) {
  constexpr std::string_view kHexDigits = "0123456789abcdef";
  std::string out = "\"";
  for (const char character : text) {
    const auto byte = static_cast<unsigned char>(character);
    if (character == '"' || character == '\\') {
      out += '\\';
      out += character;
    } else if (character == '\n') {
      out += "\\n";
    } else if (byte < 0x20 || byte == 0x7f) {
      out += "\\u00";
      out += kHexDigits[byte >> 4];
      out += kHexDigits[byte & 0xf];
    } else {
      out += character;
    }
  }
  out += '"';
  return out;
}

std::string join(std::span<const std::string> parts, std::string_view separator) {
  std::string out;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (i > 0) out += separator;
    out += parts[i];
  }
  return out;
}

}  // namespace aneext
