#pragma once

#include <string>

#include "mil/ir.hpp"

// What stands for a branch of a `cond` that cannot run.
namespace aneext::transforms {

/// Whether all that `branch` does shows in its results, which are tensors.
bool can_be_ruled_out(const mil::Block& branch);

/// A branch with results like those of `other`, which raises with `cause` when it runs.
mil::Block raising_branch(const mil::Op& cond, const mil::Block& other, const std::string& cause);

}  // namespace aneext::transforms
