#include "backends/ane/driver/failures.hpp"

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

namespace aneext::backends::ane {
namespace {

constexpr std::string_view kEngineDomain = "com.apple.appleneuralengine";

enum Code : std::uint8_t {
  kNoEntitlement = 1,
  kNoEntitlementToLoad = 2,
  kNoSigningIdentity = 7,
  kFileInaccessible = 9,
  kInvalidModel = 10,
  kInvalidKey = 11,
  kFileMissing = 16,
  kUnsupported = 25,
  kBadArgument = 26,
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

}  // namespace

bool is_stall(const DeviceError& error) { return mentions(error, "status=0xf"); }

bool is_transient(const DeviceError& error) {
  return has_code(error, {kCancelled, kNoResources}) && !is_stall(error);
}

bool is_exhaustion(const DeviceError& error) {
  return has_code(error, {kNoResources}) || mentions(error, "0x50004");
}

bool is_short_surface(const DeviceError& error) {
  return has_code(error, {kSurfaceTooSmall}) || mentions(error, "0x1d");
}

bool is_route_failure(const DeviceError& error) {
  return has_code(error,
                  {kNoEntitlement, kNoEntitlementToLoad, kNoSigningIdentity, kFileInaccessible,
                   kInvalidModel, kInvalidKey, kFileMissing, kUnsupported, kBadArgument});
}

}  // namespace aneext::backends::ane
