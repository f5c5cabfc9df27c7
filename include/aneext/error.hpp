#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>

namespace aneext {

/// The base of everything that aneext throws. Its message is safe to print: control characters but
/// for newlines, and bytes that are not UTF-8, are escaped.
class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& message);
};

/// Malformed or ill-typed MIL. Lines and columns count from 1.
class ParseError : public Error {
 public:
  ParseError(const std::string& message, int line, int column)
      : Error(message), line_(line), column_(column) {}

  int line() const noexcept { return line_; }
  int column() const noexcept { return column_; }

 private:
  int line_;
  int column_;
};

/// A model that cannot be read, or cannot be built for the device that was asked for.
class CompileError : public Error {
 public:
  using Error::Error;
};

/// A wrong name, shape, type, value or option from the caller.
class InputError : public Error {
 public:
  using Error::Error;
};

/// The engine is absent or failed. Where Apple's framework gave an error, `domain`, `code` and
/// `text` are its own; otherwise they are empty and 0.
class DeviceError : public Error {
 public:
  explicit DeviceError(const std::string& message, std::string domain = {}, std::int64_t code = 0,
                       std::string text = {})
      : Error(message), domain_(std::move(domain)), code_(code), text_(std::move(text)) {}

  const std::string& domain() const noexcept { return domain_; }
  std::int64_t code() const noexcept { return code_; }
  const std::string& text() const noexcept { return text_; }

 private:
  std::string domain_;
  std::int64_t code_;
  std::string text_;
};

/// No slot of a queue came free in time. Nothing was submitted.
class QueueFull : public Error {
 public:
  using Error::Error;
};

}  // namespace aneext
