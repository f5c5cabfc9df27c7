#pragma once

#include <cstdint>
#include <vector>

#include "mil/constant.hpp"

// Weights are large, so they are rearranged and converted here, in one pass each and in their own
// type. A constant whose data was not read gives another such constant.
namespace aneext::compiler {

mil::ConstantPtr without_data(DType dtype, Shape shape);

/// False for one whose data was not read.
bool is_all_zero(const mil::Constant& constant);

/// The same bytes in another shape.
mil::ConstantPtr reshaped(const mil::ConstantPtr& constant, Shape shape);

mil::ConstantPtr transposed(const mil::ConstantPtr& constant,
                            const std::vector<std::int64_t>& perm);
mil::ConstantPtr sliced(const mil::ConstantPtr& constant, const Shape& begin, const Shape& size);

/// Repeats the axes of length 1 of a constant of the rank of `shape`.
mil::ConstantPtr repeated(const mil::ConstantPtr& constant, const Shape& shape);

/// In fp16, or null if a finite value is too large for that. A scalar never becomes zero, since it
/// is probably an epsilon.
mil::ConstantPtr narrowed(const mil::ConstantPtr& constant);

}  // namespace aneext::compiler
