#pragma once

#include "transforms/rewriter.hpp"

namespace aneext::transforms {

/// The integer tensor `value`, with 1 for each dimension along which it is known only to repeat.
/// It looks through tiles, views and elementwise ops, and into constants.
ValuePtr unbroadcast(Rewriter& rewriter, const ValuePtr& value);
mil::ConstantPtr unbroadcast(const mil::ConstantPtr& constant);

/// The x of `tile(x)` if that only repeats axes of length 1, and otherwise `value`.
ValuePtr before_broadcast(const UseDef& ir, const ValuePtr& value);

}  // namespace aneext::transforms
