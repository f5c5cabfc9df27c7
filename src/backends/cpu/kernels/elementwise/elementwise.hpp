#pragma once

#include <string_view>

#include "mil/ir.hpp"

namespace aneext::backends::cpu {

/// Made by fusion. Its one block holds elementwise ops whose results all have one shape.
inline constexpr std::string_view kElementwiseChain = "elementwise_chain";

/// Whether each element of the op's result depends only on the operands' elements at its place.
bool is_elementwise(const mil::Op& op);

}  // namespace aneext::backends::cpu
