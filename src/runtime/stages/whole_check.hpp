#pragma once

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "runtime/stages/staged_run.hpp"

namespace aneext::runtime {

/// A stage's guard judges only that stage's results, and a later stage can magnify their error. So
/// whenever a guard has had to check a run, this compares the whole with fp32, once for each way
/// through its branches. If it strays, the CPU takes the whole program. Safe from many threads.
class WholeCheck {
 public:
  struct Outcome {
    const Views& arguments;
    const Views& results;
    const Views& next_arguments;
    const StagedRun& run;
  };

  /// The program that has taken the place of the engine's, or null.
  std::shared_ptr<SpecializedProgram> replacement() const;

  /// Whether what `function` gave may stand. If not, there is a replacement.
  bool passes(const mil::Function& function, const Outcome& outcome, StageLoader& loader,
              const void* address);

 private:
  /// The branches taken, and whether some result is blank, which shows little.
  using Way = std::pair<std::string, bool>;

  bool is_due(const StagedRun& run, const Way& way);

  SlowMutex mutex_;
  // Guarded by `BriefLock`.
  std::shared_ptr<SpecializedProgram> replacement_;
  std::vector<std::pair<std::weak_ptr<Guard>, int>> inspections_seen_;
  std::map<Way, int> attempts_;
};

}  // namespace aneext::runtime
