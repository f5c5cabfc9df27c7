// A saved program's files, weight blobs among them: whatever loads must save and load again.

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "aneext/error.hpp"
#include "mil/saved_program.hpp"

namespace {

using aneext::Bytes;

std::map<std::string, Bytes> split_into_files(std::string_view input) {
  constexpr std::string_view kSeparator = "<<next file>>";
  std::map<std::string, Bytes> files;
  for (const char* path :
       {"model.mil", "aneext.manifest", "weights/weight.bin", "weights/parameters.bin"}) {
    const std::size_t end = input.find(kSeparator);
    files[path] = Bytes::copy_of(input.substr(0, end));
    if (end == std::string_view::npos) break;
    input.remove_prefix(end + kSeparator.size());
  }
  return files;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace aneext::mil;
  Module module;
  try {
    module = from_saved_files(split_into_files({reinterpret_cast<const char*>(data), size}));
  } catch (const aneext::Error&) {
    return 0;
  }
  std::map<std::string, Bytes> saved;
  for (const ModelFile& file : to_saved_files(module.function())) {
    std::string content;
    for (const Bytes& piece : file.pieces) content += piece.text();
    saved[file.path] = Bytes::copy_of(content);
  }
  from_saved_files(saved);
  return 0;
}
