#pragma once

#include "mil/ir.hpp"

namespace aneext::transforms {

/// Computes the arithmetic on shapes, far sooner than a backend can plan it: the usual ops on small
/// int32 and bool constants. The op is typed. Null for any other op, and for a value that the
/// backend has to judge, such as an overflow or an index out of range.
mil::ConstantPtr fold_integers(const mil::Op& op);

}  // namespace aneext::transforms
