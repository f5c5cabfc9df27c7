#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "backends/cpu/kernel.hpp"
#include "backends/cpu/thread_pool.hpp"

namespace aneext::backends::cpu {

/// The operand `x`, dense in `order`, as three axes: `size` spans those that an op works along.
struct AxisGroups {
  AxisOrder order;
  std::int64_t outer = 1;
  std::int64_t size = 1;
  std::int64_t inner = 1;

  /// How many runs of `size` elements are worth a thread's while.
  std::int64_t grain() const { return 8192 / (size + 8) + 1; }

  /// Calls `body(offset in x, index, count)` on runs of adjacent columns, each `size` long.
  template <class Body>
  void for_columns(const Frame& frame, const Body& body) const {
    parallel_ranges(frame.threads(), outer * inner, round_up(4 * grain(), 16),
                    [&](std::int64_t begin, std::int64_t end, int) {
                      while (begin < end) {
                        const std::int64_t column = begin % inner;
                        const std::int64_t count = std::min(end - begin, inner - column);
                        body((begin - column) * size + column, begin, count);
                        begin += count;
                      }
                    });
  }
};

/// Puts `axes` innermost, so that `inner` is 1. The other axes keep their order in memory.
AxisGroups group_as_rows(OpContext& context, const std::vector<std::size_t>& axes);

/// As `group_as_rows`, but leaves `x` as it lies if `axes` are together there.
AxisGroups group_in_place(OpContext& context, const std::vector<std::size_t>& axes);

}  // namespace aneext::backends::cpu
