#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "mil/ir.hpp"

// These read an op whose defaults are filled in.
namespace aneext::mil {

/// The argument `axis` as an index into the shape of `operand`.
std::size_t axis_of(const Op& op, std::string_view operand = "x");

/// The axes of `x` that `axes`, or else `axis`, names, in ascending order: those of a reduction, of
/// `layer_norm`, `softmax` or `reverse`.
std::vector<std::size_t> named_axes(const Op& op);

/// What `pad` adds to each axis of `x`: before axis 0, after it, before axis 1, and so on.
std::vector<std::int64_t> pad_amounts(const Op& op);

}  // namespace aneext::mil
