#pragma once

#include <cstdint>
#include <vector>

namespace aneext::backends::cpu {

/// Memory that is needed from time `first` to time `last`, both included.
struct Lifetime {
  std::int64_t bytes = 0;
  std::int64_t first = 0;
  std::int64_t last = 0;
};

struct ArenaLayout {
  std::vector<std::int64_t> offsets;  ///< Multiples of 64, one for each lifetime.
  std::int64_t bytes = 0;
};

/// Places blocks so that no two that are needed at once overlap, in O(n log n).
ArenaLayout lay_out_arena(const std::vector<Lifetime>& lifetimes);

}  // namespace aneext::backends::cpu
