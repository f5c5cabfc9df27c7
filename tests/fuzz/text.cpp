// MIL text and manifests: whatever parses must print as text that parses and prints the same.

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>

#include "aneext/error.hpp"
#include "mil/file_kind.hpp"
#include "mil/parser.hpp"
#include "mil/printer.hpp"

namespace {

std::string respelled(std::string_view text) {
  using namespace aneext::mil;
  if (!text.starts_with('[')) return print(parse(text));
  const std::string printed = print_attributes(parse_attributes(text, "<manifest>"));
  return printed.empty() ? "[]" : printed;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  aneext::mil::kind_of_content(text);
  std::string printed;
  try {
    printed = respelled(text);
  } catch (const aneext::ParseError&) {
    return 0;
  }
  if (respelled(printed) != printed) std::abort();
  return 0;
}
