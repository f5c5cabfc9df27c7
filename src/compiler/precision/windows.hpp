#pragma once

#include <algorithm>
#include <unordered_map>

#include "compiler/precision/measure.hpp"

namespace aneext::compiler {

/// The exponents e for which a value times 2^e is well placed on the engine. Where its range is too
/// wide for any, the largest that does not overflow.
struct ScaleWindow {
  static constexpr int kOpen = 1000;

  int low = -kOpen;
  int high = kOpen;

  bool is_bounded() const { return low > -kOpen; }
  bool holds(int exponent) const { return low <= exponent && exponent <= high; }
  int nearest(int exponent) const { return std::clamp(exponent, low, high); }
  void limit_to(int most) {
    high = std::min(high, most);
    low = std::min(low, high);
  }

  /// `exponent` if that will do, and otherwise one that leaves as much room above as below.
  int settle(int exponent) const {
    return holds(exponent) || !is_bounded() ? nearest(exponent) : high - (high - low) / 2;
  }
};

using WindowMap = std::unordered_map<const mil::Value*, ScaleWindow>;

/// The constant argument of a compressed weight to which it is proportional, such as its scales or
/// its palettes. Null for any other op.
const mil::Argument* scales_of_compressed(const Op* op);

/// The window of each float value of a body. It is open for one whose range is not known.
class ScaleWindows {
 public:
  ScaleWindows(const mil::Block& body, const ValueMagnitudes& ranges);

  ScaleWindow of(const ValuePtr& value);

 private:
  WindowMap windows_;
  std::unordered_map<const mil::Value*, const Op*> compressed_;
};

}  // namespace aneext::compiler
