#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/background.hpp"
#include "runtime/guard/inspection.hpp"
#include "runtime/guard/replanning.hpp"
#include "runtime/program_core.hpp"

namespace aneext::runtime {

/// Keeps the answers of one specialisation right. A run that its plan's envelope does not admit is
/// repeated on the CPU. If the two agree the envelope widens; otherwise the plan is replaced.
/// Safe from many threads.
class Guard : public std::enable_shared_from_this<Guard> {
 public:
  Guard(Planned first, ProgramOptions options, std::shared_ptr<PlanStore> store,
        std::shared_ptr<ProgramCore> core, std::function<void(const LoadedPlan&)> on_new_plan);

  /// It rises when the plan is replaced.
  std::uint64_t generation() const { return generation_.load(std::memory_order_acquire); }

  /// How many runs it has checked on the CPU.
  int inspections() const { return inspections_.load(); }

  /// For a first plan that only stands in: starts to load the one that the options ask for.
  void load_in_background();
  bool is_planning() const;
  /// Throws what that threw, if it failed. So does `bind` from then on.
  void throw_if_failed() const;

  /// Steps that run the present plan on `ports`, and end with its verdict. They keep the plan and
  /// this alive. Each run leaves in `by_cpu` whether the CPU answered in the engine's place, and
  /// the warning about that is addressed to `&by_cpu`.
  std::vector<BoundStep> bind(const PortViews& ports, bool& by_cpu);

 private:
  class VerdictStep;

  Planned current() const;
  void install(Planned planned);

  /// Leaves right outputs and states in the route's ports, or throws. True if they are the CPU's.
  bool decide(const Route& route, const mil::Function& function, const void* request);
  bool mend_with_cpu(const Route& route, const Inspection& inspection,
                     const Inspection::Verdict& verdict, bool may_plan, const void* request);
  void mend_on_engine(const Route& route, const Inspection& inspection,
                      Inspection::Verdict verdict);
  void accept(const Route& route, const Inspection& inspection, const Inspection::Verdict& verdict);
  Replanning replanning_for(const Inspection& inspection);
  void start(std::function<void()> planning);
  void plan_in_background(Replanning replanning, const std::string& cause);

  const ProgramOptions options_;
  const std::shared_ptr<PlanStore> store_;
  const std::shared_ptr<ProgramCore> core_;
  const std::function<void(const LoadedPlan&)> on_new_plan_;
  std::atomic<std::uint64_t> generation_ = 0;
  std::atomic<int> inspections_ = 0;

  // Guarded by `BriefLock`.
  Planned current_;
  std::exception_ptr failure_;
  std::unique_ptr<BackgroundTask> planning_;

  SlowMutex mutex_;
  // Guarded by `mutex_`.
  std::optional<compiler::Runner> reference_;  ///< The CPU's copy of the model.
  int replannings_ = 0;
  /// The inputs that called for a plan, and the first few that were checked and held.
  std::vector<compiler::NamedInputs> earlier_;
  std::size_t held_bytes_ = 0;
};

/// Throws what the background compile of one of them threw.
bool any_is_planning(const std::vector<std::weak_ptr<Guard>>& guards);

}  // namespace aneext::runtime
