#pragma once

#include <array>
#include <optional>
#include <utility>

#include "mil/emitter.hpp"
#include "transforms/use_def.hpp"

// The matchers that patterns share. Each finds one piece of arithmetic, however it is spelled.
namespace aneext::transforms {

bool has_float_result(const Op& op);

/// The operands of a commutative op, in both orders.
std::array<std::pair<ValuePtr, ValuePtr>, 2> operand_orders(const Op& op);

/// Whether `found` is `wanted`, once that is rounded to the precision of a model in `dtype`.
bool is_about(double found, double wanted, DType dtype);

/// Whether `value` is a constant that an op may absorb as its bias. A larger or a fed term may be a
/// mask, which stays apart so that a device can bound it.
bool is_bias(const ValuePtr& value);

ValuePtr before_reshapes(const UseDef& ir, ValuePtr value);

/// Whether `value` has the shape of a reduction of `x` that keeps `axes`, and so broadcasts back.
bool lines_up(const ValuePtr& value, const ValuePtr& x, const Axes& axes);

/// value * factor, from a `mul` or a `real_div` by a known scalar.
struct Scaled {
  ValuePtr value;
  double factor;
};
std::optional<Scaled> as_scaled(const Op* op);

/// The x of 1 / x, or null.
ValuePtr reciprocal_operand(const Op* op);

/// (value + epsilon) ^ exponent, where the exponent is 0.5 or -0.5.
struct Root {
  ValuePtr value;
  double exponent;
  double epsilon = 0;
};
std::optional<Root> as_root(const Op* op);

/// factor * (the sum of the squares of the terms, over the axes) + offset, in any shape.
struct SumOfSquares {
  Values terms = {};  ///< One, or two and no axes.
  Axes axes = {};
  double factor = 1;
  double offset = 0;
};
std::optional<SumOfSquares> as_sum_of_squares(const UseDef& ir, ValuePtr value);

/// Of `select(cond, kept, filler)`, or the same with its sides swapped, for a known scalar filler.
struct Filled {
  ValuePtr kept;
  double filler;
  bool keeps_where_true;
};
/// `filler_at_most` tells the sides apart where both are scalars.
std::optional<Filled> as_filled(const Op* op, double filler_at_most);

}  // namespace aneext::transforms
