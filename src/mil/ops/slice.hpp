#pragma once

#include <cstdint>
#include <vector>

#include "mil/ir.hpp"

namespace aneext::mil {

/// The indices `begin + i * stride` of one axis, for `i` below `count`.
struct AxisSlice {
  std::int64_t begin = 0;
  std::int64_t stride = 1;
  std::int64_t count = 0;  ///< `kFreeDim`, with no valid `begin`, where it is not known yet.
  bool squeezed = false;   ///< The result lacks this axis.
};

/// What `slice_by_index` and `slice_update` say of one axis, besides its bounds.
struct SliceRule {
  std::int64_t stride = 1;
  bool begin_mask = false;
  bool end_mask = false;
  bool squeeze = false;
};

/// One for each axis of `x`.
std::vector<SliceRule> slice_rules(const Op& op);

/// Clamps the bounds as Python does. A squeezed index outside the axis gives a count of 0.
AxisSlice resolve_slice(std::int64_t size, std::int64_t begin, std::int64_t end,
                        const SliceRule& rule);

/// Every axis of `x` in a `slice_by_index`, `slice_by_size` or `slice_update`. Where the bounds are
/// computed in a run, only the counts that do not depend on them mean anything.
std::vector<AxisSlice> slice_axes(const Op& op);

}  // namespace aneext::mil
