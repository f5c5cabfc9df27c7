#pragma once

#include <string>
#include <unordered_map>

#include "mil/ir.hpp"

// What MIL text demands of a function and the IR does not.
namespace aneext::mil {

/// Makes every result of every block a variable, and each of the function's a different one.
void define_results(Function& function);

using Names = std::unordered_map<const Value*, std::string>;

/// A different identifier for every value that `function` defines: for a port the user's name, for
/// any other its own, or else the nearest that is legal and free.
Names assign_names(const Function& function);

}  // namespace aneext::mil
