#pragma once

#include <cstdint>

#include "core/limits.hpp"
#include "core/text.hpp"

namespace aneext::backends {

/// Counts the iterations of all the loops of one run. Nested loops multiply, so a limit for each
/// does not bound the run.
class LoopBudget {
 public:
  /// Throws `InputError` once the run has passed the limit.
  void spend(std::int64_t iterations) {
    spent_ += iterations;
    if (spent_ <= limits::kRunIterations) return;
    fail<InputError>("the loops of this run together pass the limit of ", limits::kRunIterations,
                     " iterations");
  }

  std::int64_t spent() const { return spent_; }

 private:
  std::int64_t spent_ = 0;
};

}  // namespace aneext::backends
