#include <array>
#include <atomic>
#include <cstdlib>

#include "core/files.hpp"
#include "core/text.hpp"
#include "mil/printer.hpp"
#include "transforms/passes.hpp"

namespace aneext::transforms {

void dump_ir(std::string_view pass, const mil::Block& block) {
  static std::atomic<int> count = 0;
  const char* folder = std::getenv("ANEEXT_DUMP_IR");
  if (folder == nullptr || *folder == '\0') return;
  // Padded, so that the files sort in the order of the passes.
  std::string number = cat(count++);
  if (number.size() < 4) number.insert(0, 4 - number.size(), '0');
  write_atomically(cat(folder, "/", number, "-", pass, ".txt"),
                   std::array{Bytes::copy_of(mil::print_ir(block))});
}

}  // namespace aneext::transforms
