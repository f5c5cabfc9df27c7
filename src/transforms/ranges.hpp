#pragma once

#include <functional>
#include <unordered_map>
#include <utility>

#include "mil/range.hpp"
#include "transforms/use_def.hpp"

namespace aneext::transforms {

using mil::Range;

/// The one static analysis of what values can be, by the range transfers of the op table. Inputs,
/// parameters, states and the results of control flow are bounded only by their types.
///
/// A range is found when it is first asked for, so weights that no question depends on are not
/// read.
class Ranges {
 public:
  /// Gives the op that defines a value, or null.
  using Producer = std::function<const Op*(const ValuePtr&)>;

  explicit Ranges(Producer producer) : producer_(std::move(producer)) {}
  /// `ir` must outlive this. If it is a `Rewriter`, what that emits is covered too.
  explicit Ranges(const UseDef& ir)
      : producer_([&ir](const ValuePtr& value) { return ir.producer(value); }) {}

  /// Takes `range` for `value` unproved. Call it before asking about anything that reads `value`.
  void assume(const ValuePtr& value, const Range& range) { known_[value] = range; }

  Range of(const ValuePtr& value);

 private:
  Range transfer(const Op& op, const ValuePtr& result);

  Producer producer_;
  std::unordered_map<ValuePtr, Range> known_;
};

}  // namespace aneext::transforms
