#pragma once

#include <cstdint>
#include <string_view>

#include "backends/cpu/kernels/integers.hpp"
#include "mil/ir.hpp"

namespace aneext::backends::cpu {

/// Where the indices of a gather or a scatter point: `count` picks, each a run of `run` consecutive
/// elements of a dense table, in the order of the gather's result or the scatter's updates.
class Picks {
 public:
  Picks(const mil::Op& op, std::string_view table);

  std::int64_t count() const { return count_; }
  std::int64_t run() const { return run_; }

  /// The first element of each of the picks [first, first + count). Throws `InputError` for an
  /// index out of range.
  void locate(const std::int32_t* indices, std::int64_t first, std::int64_t count,
              std::int64_t* offsets) const;

 private:
  std::int64_t checked(std::int32_t index, std::int64_t size) const;

  Shape sizes_;  // of the indexed axes
  std::int64_t run_ = 1;
  std::int64_t count_ = 0;
  std::int64_t per_slab_ = 0;  // picks from each slab: the part of the table under the leading axes
  std::int64_t slab_ = 0;      // its elements
  std::int64_t sharing_ = 1;   // consecutive slabs that use the same indices
  std::int64_t columns_ = 1;   // along an axis, each pick stays in its own column
  IntegerType index_type_;
  bool wraps_;
};

}  // namespace aneext::backends::cpu
