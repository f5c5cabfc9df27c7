#pragma once

#include <cstddef>
#include <vector>

#include "compiler/precision/trial.hpp"
#include "compiler/rules/target.hpp"

// One input of a small model can come out right by luck: no two scores were close, or no sum was
// near zero before its logarithm. A large model has enough of each to show that at once.
namespace aneext::compiler {

struct Rehearsal {
  /// Other arguments of the same sizes and signs: as many as take little time.
  std::vector<Constants> variations = {};
  /// Indices into the function's ops: each softmax whose scores are so large that fp16 cannot tell
  /// near ones apart, and what they are computed from. Such ties are too rare to find by trying.
  std::vector<std::size_t> near_ties = {};
};

/// Empty for a large function, or one that cannot amplify a rounding error.
Rehearsal plan_rehearsal(const mil::Function& function, const Target& target,
                         const Constants& arguments);

}  // namespace aneext::compiler
