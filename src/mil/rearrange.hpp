#pragma once

#include <cstdint>
#include <vector>

#include "mil/constant.hpp"

// Weights are large, so they are rearranged here, in one pass each and in their own
// type. A constant whose data was not read gives another such constant.
namespace aneext::mil {

ConstantPtr without_data(DType dtype, Shape shape);

/// False for one whose data was not read.
bool is_all_zero(const Constant& constant);

/// The same bytes in another shape.
ConstantPtr reshaped(const ConstantPtr& constant, Shape shape);

ConstantPtr transposed(const ConstantPtr& constant, const std::vector<std::int64_t>& perm);
ConstantPtr sliced(const ConstantPtr& constant, const Shape& begin, const Shape& size);

/// Repeats the axes of length 1 of a constant of the rank of `shape`.
ConstantPtr repeated(const ConstantPtr& constant, const Shape& shape);

}  // namespace aneext::mil
