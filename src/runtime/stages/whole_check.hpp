#pragma once

#include <cstdint>
#include <memory>

#include "runtime/stages/staged_run.hpp"

namespace aneext::runtime {

/// A stage's guard judges only that stage's results, and a later stage can magnify their error. So
/// whenever a guard has had to check a run, this compares the outputs of the whole with fp32. If
/// they stray, the CPU takes the whole program. Safe from many threads.
class WholeCheck {
 public:
  /// The program that has taken the place of the engine's, or null.
  std::shared_ptr<SpecializedProgram> replacement() const;

  /// Whether `results` of `function` on `arguments` may stand. If not, there is a replacement.
  bool passes(const mil::Function& function, const Views& arguments, const Views& results,
              const StagedRun& run, StageLoader& loader, const void* address);

 private:
  bool is_due(const StagedRun& run);

  SlowMutex mutex_;
  // Guarded by `BriefLock`.
  std::shared_ptr<SpecializedProgram> replacement_;
  std::vector<std::pair<std::weak_ptr<Guard>, int>> inspections_seen_;
  int attempts_left_ = 0;
};

}  // namespace aneext::runtime
