#pragma once

#include <cstddef>
#include <cstdint>

#include "mil/ir.hpp"

namespace aneext::mil {

/// What the indices of a `scatter`, `scatter_along_axis` or `scatter_nd` mean.
struct ScatterRule {
  std::size_t axis = 0;     ///< The first axis of the data that they index.
  std::size_t depth = 1;    ///< How many they index.
  bool has_tuples = false;  ///< Their last axis runs over those.
  bool along_axis = false;  ///< Their other axes are those of the data.
  bool wraps = false;       ///< A negative one counts from the end.

  /// Where `index` points in an axis of `size`; negative if it is out of range.
  std::int64_t resolve(std::int64_t index, std::int64_t size) const {
    return index >= size ? -1 : index < 0 && wraps ? index + size : index;
  }
};

/// Whether `op` is a scatter of fixed shapes that replaces some elements, at int32 indices.
bool is_replacing_scatter(const Op& op);

/// Of such an op.
ScatterRule scatter_rule(const Op& op);

/// The argument of a `slice_update` or a scatter that has the old elements, and the new ones.
const ValuePtr& updated_operand(const Op& op);
const ValuePtr& update_operand(const Op& op);

}  // namespace aneext::mil
