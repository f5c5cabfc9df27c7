#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "compiler/compilation.hpp"

// Where the ops of the user's model ended up, in the user's terms.
namespace aneext::compiler {

/// For each op of the source function, the clusters that do its work, in order. An op that was
/// merged into another, or that computes a weight, is where its first reader ends.
std::vector<std::vector<std::size_t>> locate_ops(const Compilation& compilation);

/// For an op of `body` that has no unit: the earlier layer whose weights or bias took it in.
std::optional<std::size_t> absorbing_layer(const mil::Block& body, const UseDef& ir,
                                           const Folds& folded_into, std::size_t index);

/// Why a cluster runs where it does.
std::string explain(const Compilation& compilation, std::size_t cluster);

}  // namespace aneext::compiler
