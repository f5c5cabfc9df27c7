#pragma once

#include <functional>
#include <string>
#include <vector>

#include "backends/backend.hpp"
#include "backends/cpu/kernel.hpp"

namespace aneext::backends::cpu {

/// It takes any function, normalised or not, and its ports prefer dense layouts of their declared
/// dtypes. Its `CompileError` names every op that has no kernel or whose shape is not fixed.
const Backend& backend();

/// `Backend::load`, for any backend over the CPU's planner: `passes` rewrite the checked and
/// normalised body, and `kernels`, which must outlive the result, plan what they leave.
Loaded load(mil::Function function, const LoadOptions& options,
            const std::function<void(mil::Block&)>& passes, const KernelTable& kernels);

// As in backends/registry.hpp.
bool has_kernel(const std::string& kind);
std::vector<mil::ConstantPtr> evaluate(const mil::Op& op);

}  // namespace aneext::backends::cpu
