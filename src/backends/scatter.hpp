#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "backends/convert.hpp"
#include "mil/ops/scatter.hpp"

namespace aneext::backends {

/// Writes a scatter's updates into its data where that lies, converting them, and touches nothing
/// else. Running it allocates nothing, and it is safe from many threads.
class Scatter {
 public:
  /// The indices are int32. Along an axis, they may have 1 for any other dimension of the updates.
  Scatter(const mil::ScatterRule& rule, const Layout& data, const Layout& indices,
          const Layout& updates);

  /// Throws `InputError` for an index out of range.
  void check(const std::byte* indices) const;

  /// The indices must have passed `check`. Of repeated ones, the last wins.
  void write(std::byte* data, const std::byte* indices, const std::byte* updates) const;

 private:
  /// Bytes from the first element of each tensor.
  struct Offsets {
    std::int64_t data = 0;
    std::int64_t indices = 0;
    std::int64_t updates = 0;
  };
  struct Axis {
    std::int64_t size;
    Offsets step;
  };

  template <class Visit>
  void for_each_index(std::size_t loop, Offsets at, const Visit& visit) const;
  std::int64_t offset_in_data(const std::byte* index) const;

  mil::ScatterRule rule_;
  std::vector<Axis> loops_;          ///< The axes along which the indices change.
  std::vector<Axis> indexed_;        ///< The axes of the data that they index.
  std::optional<Conversion> block_;  ///< What one index writes; none if that is one plain word.
};

}  // namespace aneext::backends
