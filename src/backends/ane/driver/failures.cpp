#include "backends/ane/driver/failures.hpp"

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

#include "backends/ane/driver/driver.hpp"

namespace aneext::backends::ane {
namespace {

constexpr std::string_view kEngineDomain = "com.apple.appleneuralengine";
constexpr std::string_view kCompilerDomain = "com.apple.appleneuralengine.compiler";

// XPC's errors, which the daemon passes on when its compiler's service has gone.
constexpr std::string_view kCocoaDomain = "NSCocoaErrorDomain";
constexpr std::int64_t kConnectionInterrupted = 4097;
constexpr std::int64_t kConnectionInvalid = 4099;

enum Code : std::uint8_t {
  kTimeout = 3,
  kInferenceFailure = 8,
  kNoEngine = 22,
  kCancelled = 34,
  kSurfaceTooSmall = 42,
  kNoResources = 54,
};

bool has_code(const DeviceError& error, std::initializer_list<Code> codes) {
  return error.domain() == kEngineDomain && std::ranges::find(codes, error.code()) != codes.end();
}

/// Whether Apple's text holds `status`, a whole hexadecimal number, in either case.
bool mentions(const DeviceError& error, std::string_view status) {
  std::string text = error.text() + ' ';
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  for (auto at = text.find(status); at != std::string::npos; at = text.find(status, at + 1)) {
    if (std::isxdigit(static_cast<unsigned char>(text[at + status.size()])) == 0) return true;
  }
  return false;
}

// Before macOS 27 these two have no code of their own.
bool is_cancellation(const DeviceError& error) {
  return has_code(error, {kCancelled}) ||
         (has_code(error, {kInferenceFailure}) && mentions(error, "status=0x12"));
}

bool lacks_resources(const DeviceError& error) {
  return has_code(error, {kNoResources}) ||
         (has_code(error, {kInferenceFailure}) && mentions(error, "status=0x5"));
}

}  // namespace

bool is_stall(const DeviceError& error) { return mentions(error, "status=0xf"); }

bool is_transient(const DeviceError& error) {
  return (is_cancellation(error) || lacks_resources(error)) && !is_stall(error);
}

bool is_exhaustion(const DeviceError& error) {
  return lacks_resources(error) || mentions(error, "0x50004");
}

bool is_short_surface(const DeviceError& error) {
  return has_code(error, {kSurfaceTooSmall}) || mentions(error, "0x1d");
}

Cause cause_of(const DeviceError& error) {
  if (error.domain() == kCompilerDomain) return Cause::Refusal;
  if (error.domain() == kCocoaDomain &&
      (error.code() == kConnectionInterrupted || error.code() == kConnectionInvalid)) {
    return Cause::Crash;
  }
  if (is_exhaustion(error)) return Cause::Exhaustion;
  if (is_stall(error) || dynamic_cast<const CompileTimeout*>(&error) != nullptr)
    return Cause::Stall;
  return is_transient(error) || has_code(error, {kTimeout, kNoEngine}) ? Cause::Machine
                                                                       : Cause::Unknown;
}

}  // namespace aneext::backends::ane
