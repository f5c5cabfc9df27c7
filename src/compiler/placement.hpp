#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "compiler/compilation.hpp"

// Where the ops of the user's model ended up, in the user's terms.
namespace aneext::compiler {

/// For each op of the source function, the clusters that do its work, in order. An op that was
/// merged into another, or that computes a weight, is where its first reader ends.
std::vector<std::vector<std::size_t>> locate_ops(const Compilation& compilation);

/// For an op that has no unit: the `linear` of which it became the bias, or null.
const Op* product_of_bias(const UseDef& ir, const Op& op);

/// Why a cluster runs where it does.
std::string explain(const Compilation& compilation, std::size_t cluster);

}  // namespace aneext::compiler
