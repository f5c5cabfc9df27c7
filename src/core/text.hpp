#pragma once

#include <concepts>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "aneext/dtype.hpp"
#include "aneext/error.hpp"

namespace aneext {

namespace detail {
void append(std::string& out, std::string_view text);
void append(std::string& out, char character);
void append(std::string& out, double number);
void append(std::string& out, DType dtype);
void append(std::string& out, std::span<const std::int64_t> shape);
template <std::integral T>
void append(std::string& out, T number) {
  out += std::to_string(number);
}
}  // namespace detail

/// Joins text, numbers, dtypes ("float16") and shapes ("(1, ?, 8)"), whatever the locale.
template <class... Parts>
std::string cat(const Parts&... parts) {
  std::string out;
  (detail::append(out, parts), ...);
  return out;
}

/// Throws `E` with the parts joined as by `cat`.
template <class E = CompileError, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
  throw E(cat(parts...));
}

/// `text` in double quotes, with quotes, backslashes and control characters escaped. The result is
/// a string literal in MIL and in JSON.
std::string quote(std::string_view text);

/// `name` with escapes for control characters, and for bytes that are not UTF-8.
std::string escape_name(std::string_view name);

/// The same for a message, which keeps its newlines.
std::string escape_message(std::string_view message);

std::string join(std::span<const std::string> parts, std::string_view separator = ", ");

}  // namespace aneext
