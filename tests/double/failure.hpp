#pragma once

#include <string>
#include <utility>

namespace aneext_double {

/// How a call into the framework ends, before it is put into Objective-C's terms.
struct Failure {
  enum class Kind : unsigned char { None, Error, Silent, Exception };

  static Failure engine(long code, std::string text) {
    return {Kind::Error, "com.apple.appleneuralengine", code, std::move(text)};
  }
  static Failure compiler(const std::string& cause) {
    return {Kind::Error, "com.apple.appleneuralengine.compiler", 1,
            "ANECCompile() FAILED: CompilationFailure: " + cause};
  }
  static Failure crash() {
    return {Kind::Error, "NSCocoaErrorDomain", 4097, "connection to the service was interrupted"};
  }
  /// NO, with the error left untouched.
  static Failure silent() { return {Kind::Silent}; }
  static Failure exception() { return {Kind::Exception}; }
  static Failure no_engine() { return engine(22, "Host too old"); }

  explicit operator bool() const { return kind != Kind::None; }

  Kind kind = Kind::None;
  const char* domain = nullptr;
  long code = 0;
  std::string text = {};
};

}  // namespace aneext_double
