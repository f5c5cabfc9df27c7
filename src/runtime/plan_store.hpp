#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <vector>

#include "aneext/program.hpp"
#include "mil/calibration.hpp"
#include "runtime/loaded_plan.hpp"
#include "runtime/loader.hpp"
#include "runtime/locks.hpp"

namespace aneext::runtime {

/// What all the plans of a program have in common, whether a new shape or a guard made them: the
/// parameters, the totals, and what runs have shown of its ranges. Safe from many threads.
class PlanStore {
 public:
  explicit PlanStore(const mil::Function& function) : parameters_(function) {}

  /// From now on the plan follows the parameters, and its placement is that of `stage`. `learned`
  /// is the calibration that a guard made it with, which later plans get too.
  std::shared_ptr<LoadedPlan> add(compiler::Plan plan, const StagePath& stage,
                                  const LoadReport& report,
                                  const mil::Calibration* learned = nullptr);

  /// For a stage that has no plan yet.
  void place(const StagePath& stage, std::vector<Segment> segments);

  /// Checks and converts new values, changing nothing. Throws `InputError`.
  ParameterValues stage(const NamedArrays& arrays);
  /// No run may be in flight. Throws `InputError`, changing nothing, if a plan cannot hold a value.
  void set_parameters(const ParameterValues& staged);

  void store_parameters_in(mil::Function& function);
  void store_calibration_in(mil::Function& function);
  void close();

  /// Background compiles take turns, so that one whose shape has been dropped never starts. The
  /// wait ends by throwing if this thread is to stop.
  class Turn {
   public:
    explicit Turn(PlanStore& store);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() { store_.compiling_process_.store(0); }

   private:
    PlanStore& store_;
  };

  /// Null until there is a plan.
  std::shared_ptr<const std::vector<Segment>> placement() const;
  /// Only what concerns compiling and loading.
  Stats stats() const;

 private:
  void require_open() const;
  void set_placement(const StagePath& stage, std::vector<Segment> segments);

  std::atomic<long> compiling_process_ = 0;  ///< A forked child does not wait for its parent.
  SlowMutex mutex_;
  // Guarded by `mutex_`.
  Parameters parameters_;
  std::vector<std::weak_ptr<LoadedPlan>> living_;
  mil::Calibration learned_;
  std::map<StagePath, std::vector<Segment>> stages_;
  bool is_closed_ = false;

  // Guarded by `BriefLock`.
  std::shared_ptr<const std::vector<Segment>> placement_;
  Stats stats_;
  int engine_segments_ = 0;
  int compiled_segments_ = 0;
};

}  // namespace aneext::runtime
