#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

#include "mil/ir.hpp"

namespace aneext::mil {

/// What holds for every element of a value, when every float is computed in fp32. The default says
/// nothing.
struct Range {
  /// Bounds on the elements that are not NaN. An element can be infinite only if a bound is.
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();
  bool is_whole = false;  ///< No finite element has a fraction.
  bool may_be_nan = true;

  static Range between(double low, double high) { return {low, high, false, false}; }
  static Range exactly(double x) { return {x, x, x == std::floor(x), false}; }

  double peak() const { return std::max(std::abs(low), std::abs(high)); }
  bool may_be_infinite() const { return std::isinf(peak()); }
  bool holds(double x) const { return low <= x && x <= high; }
};

/// The least range that covers both.
inline Range hull(const Range& a, const Range& b) {
  return {std::min(a.low, b.low), std::max(a.high, b.high), a.is_whole && b.is_whole,
          a.may_be_nan || b.may_be_nan};
}

using RangeOf = std::function<Range(const ValuePtr&)>;

/// The range of an op's first result, or of all if it moves data, from those of its operands. It
/// allows for the error of a kernel; the caller rounds the bounds to the result's type.
using RangeTransfer = Range (*)(const Op&, const RangeOf&);

}  // namespace aneext::mil
