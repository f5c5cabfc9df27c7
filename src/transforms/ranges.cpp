#include "transforms/ranges.hpp"

#include <cmath>
#include <cstdint>
#include <limits>

#include "core/dtype.hpp"
#include "mil/op_table.hpp"

namespace aneext::transforms {
namespace {

// Rounding keeps order, so the rounded bounds of an exact result bound the rounded result.
double rounded_to_float(double x) {
  constexpr double kFirstToOverflow = 0x1.ffffffp127;
  constexpr double kLargest = std::numeric_limits<float>::max();
  if (std::abs(x) >= kFirstToOverflow)
    return std::copysign(std::numeric_limits<double>::infinity(), x);
  return static_cast<float>(std::clamp(x, -kLargest, kLargest));
}

Range as_held_in(const mil::Type& type, Range range) {
  if (!type.is_tensor() || type.dtype == DType::String) return {};
  if (std::isnan(range.low) || std::isnan(range.high)) range = {};
  if (is_float(type.dtype)) {
    return {rounded_to_float(range.low), rounded_to_float(range.high), range.is_whole,
            range.may_be_nan};
  }
  Range all = {0, 1, true, false};
  if (type.dtype != DType::Bool) {
    all.low = static_cast<double>(integer_range(type.dtype).min);
    all.high = static_cast<double>(integer_range(type.dtype).max);
  }
  const Range whole = {std::floor(range.low), std::ceil(range.high), true, false};
  // What does not fit wraps around.
  return !range.may_be_nan && all.holds(whole.low) && all.holds(whole.high) ? whole : all;
}

Range range_of_constant(const mil::Constant& constant) {
  if (!constant.type.is_tensor() || constant.type.dtype == DType::String || !constant.has_data())
    return as_held_in(constant.type, {});
  constexpr double kNone = std::numeric_limits<double>::infinity();
  Range range = {kNone, -kNone, true, false};
  const auto add = [&](double x) {
    if (std::isnan(x)) {
      range.may_be_nan = true;
      return;
    }
    if (x < range.low) range.low = x;
    if (x > range.high) range.high = x;
    range.is_whole = range.is_whole && x == std::floor(x);
  };
  for (std::int64_t i = 0, count = constant.count(); i < count; ++i) add(constant.number(i));
  if (range.low > range.high) range.low = range.high = 0;
  return range;
}

}  // namespace

Range Ranges::transfer(const Op& op, const ValuePtr& result) {
  const mil::OpSchema* schema = mil::find_op(op.kind);
  const bool is_covered = result == op.results[0] || has_trait(op, mil::Trait::MovesData);
  if (schema == nullptr || !is_covered) return {};
  return schema->range(op, [this](const ValuePtr& operand) { return of(operand); });
}

Range Ranges::of(const ValuePtr& value) {
  // A model can be too deep for recursion.
  Values pending = {value};
  while (!pending.empty()) {
    const ValuePtr next = pending.back();
    const std::size_t waiting = pending.size();
    if (known_.contains(next)) {
      pending.pop_back();
    } else if (next->constant) {
      known_[next] = range_of_constant(*next->constant);
    } else if (const Op* op = producer_(next)) {
      for (const mil::Argument& argument : op->args) {
        for (const ValuePtr& operand : argument.values) {
          if (!operand->constant && !known_.contains(operand)) pending.push_back(operand);
        }
      }
      if (pending.size() == waiting) assume(next, as_held_in(next->type, transfer(*op, next)));
    } else {
      known_[next] = as_held_in(next->type, {});
    }
  }
  return known_.at(value);
}

}  // namespace aneext::transforms
