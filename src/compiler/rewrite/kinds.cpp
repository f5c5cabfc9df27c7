#include "compiler/rewrite/kinds.hpp"

#include <algorithm>
#include <array>
#include <string_view>

namespace aneext::compiler {

bool is_reshape(const mil::Op& op) {
  return op.kind == "reshape" || op.kind == "expand_dims" || op.kind == "squeeze" ||
         op.kind == "flatten2d" || op.kind == "reshape_like" || op.kind == "identity";
}

bool only_moves(const mil::Op& op) {
  static constexpr auto kKinds =
      std::to_array<std::string_view>({"cast", "transpose", "slice_by_index", "slice_by_size",
                                       "split", "concat", "stack", "tile", "reverse"});
  return is_reshape(op) || std::find(kKinds.begin(), kKinds.end(), op.kind) != kKinds.end();
}

}  // namespace aneext::compiler
