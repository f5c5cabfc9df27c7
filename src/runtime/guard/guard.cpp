#include "runtime/guard/guard.hpp"

#include <algorithm>
#include <mutex>
#include <utility>

#include "compiler/precision/judge.hpp"
#include "core/host.hpp"
#include "core/text.hpp"

namespace aneext::runtime {
namespace {

// Each is a compile, of which a process is reported to get about 119 (R47).
constexpr int kMostReplannings = 3;

// Inputs that held are kept, so that a later plan suits them too.
constexpr std::size_t kMostHeldInputs = 8;
constexpr std::size_t kMostHeldBytes = std::size_t{64} << 20;

constexpr const char* kAvoidTheCost =
    " To avoid this cost, give compile a few typical inputs as samples.";

std::size_t ops_on_cpu(LoadedPlan& loaded) {
  std::size_t count = 0;
  for (const compiler::Segment* segment : loaded.plan.segments()) {
    if (segment->device == Device::Cpu) count += segment->ops.size();
  }
  return count;
}

bool is_zeros(const mil::Constant& constant) {
  return std::ranges::all_of(constant.floats(), [](float x) { return x == 0; });
}

bool uses_engine(LoadedPlan& loaded) {
  return std::ranges::any_of(loaded.plan.segments(), [](const compiler::Segment* segment) {
    return segment->device != Device::Cpu;
  });
}

}  // namespace

class Guard::VerdictStep final : public backends::HostBinding {
 public:
  VerdictStep(std::shared_ptr<Guard> guard, const Planned& planned, const PortViews& ports,
              bool& by_cpu)
      : route(planned.loaded, ports),
        guard_(std::move(guard)),
        function_(planned.function),
        stands_in_(!uses_engine(*planned.loaded)),
        by_cpu_(by_cpu) {}

  backends::RunReport run() override {
    by_cpu_ = stands_in_;
    if (!route.loaded()->envelope || route.is_admitted()) {
      route.commit();
    } else {
      by_cpu_ = guard_->decide(route, *function_, &by_cpu_);
    }
    return {};
  }

  Route route;

 private:
  const std::shared_ptr<Guard> guard_;
  const std::shared_ptr<const mil::Function> function_;
  const bool stands_in_;
  bool& by_cpu_;
};

Guard::Guard(Planned first, ProgramOptions options, std::shared_ptr<PlanStore> store,
             std::shared_ptr<ProgramCore> core, std::function<void(const LoadedPlan&)> on_new_plan)
    : options_(std::move(options)),
      store_(std::move(store)),
      core_(std::move(core)),
      on_new_plan_(std::move(on_new_plan)),
      current_(std::move(first)) {}

Planned Guard::current() const {
  const BriefLock lock;
  return current_;
}

bool Guard::is_planning() const {
  const BriefLock lock;
  return planning_ && planning_->is_running();
}

void Guard::throw_if_failed() const {
  std::exception_ptr failure;
  {
    const BriefLock lock;
    failure = failure_;
  }
  if (failure) std::rethrow_exception(failure);
}

bool any_is_planning(const std::vector<std::weak_ptr<Guard>>& guards) {
  return std::ranges::any_of(guards, [](const std::weak_ptr<Guard>& weak) {
    const std::shared_ptr<Guard> guard = weak.lock();
    if (!guard) return false;
    if (guard->is_planning()) return true;
    guard->throw_if_failed();
    return false;
  });
}

void Guard::start(std::function<void()> planning) {
  auto task = std::make_unique<BackgroundTask>(std::move(planning));
  const BriefLock lock;
  planning_.swap(task);
}

void Guard::load_in_background() {
  start([replanning = Replanning{*current().function, {}, options_, store_},
         self = weak_from_this()] {
    std::vector<std::string> warnings;
    Planned planned;
    std::exception_ptr failure;
    try {
      const PlanStore::Turn turn(*replanning.store);
      planned = replanning.load(warnings);
    } catch (const std::exception& error) {
      failure = std::current_exception();
      if (replanning.options.may_fall_back)
        warnings.push_back(cat("using the CPU, because ", error.what()));
    }
    const std::shared_ptr<Guard> guard = self.lock();
    if (!guard || stop_flag->load()) return;
    for (std::string& warning : warnings)
      guard->core_->mailbox.post(std::move(warning), WarningKind::General);
    if (!failure) return guard->install(std::move(planned));
    if (replanning.options.may_fall_back) return;
    const BriefLock lock;
    guard->failure_ = failure;
    guard->generation_.fetch_add(1, std::memory_order_release);
  });
}

void Guard::install(Planned planned) {
  const std::shared_ptr<LoadedPlan> next = planned.loaded;
  {
    const BriefLock lock;
    std::swap(current_, planned);
    generation_.fetch_add(1, std::memory_order_release);
  }
  planned.loaded->is_replaced.store(true);
  on_new_plan_(*next);
}

std::vector<BoundStep> Guard::bind(const PortViews& ports, bool& by_cpu) {
  throw_if_failed();
  auto verdict = std::make_unique<VerdictStep>(shared_from_this(), current(), ports, by_cpu);
  std::vector<BoundStep> steps = verdict->route.take_steps();
  steps.push_back({std::move(verdict), nullptr, true});
  return steps;
}

bool Guard::decide(const Route& route, const mil::Function& function, const void* request) {
  const std::lock_guard lock(mutex_);
  // A run that went first may have vouched for this one.
  if (route.is_admitted()) {
    route.commit();
    return false;
  }
  if (!reference_) reference_.emplace(function, std::nullopt, options_.load);
  const Inspection inspection(function, *reference_, route);
  const bool may_plan =
      !is_planning() && route.loaded() == current().loaded && inspection.is_sample();
  const bool needs_cause = !options_.allow_cpu || !core_->mailbox.has_warned_of_precision();
  const Inspection::Verdict verdict =
      inspection.judge(route, function, options_, may_plan, needs_cause);
  // Most programs need it once. One that needs it again keeps it.
  if (!route.is_all_zeros() && ++inspections_ == 1 && verdict.vouches) reference_.reset();

  if (verdict.holds && route.is_all_zeros()) {
    route.loaded()->envelope->admit_zeros();
    route.commit();
  } else if (verdict.vouches) {
    accept(route, inspection, verdict);
  } else if (options_.allow_cpu) {
    return mend_with_cpu(route, inspection, verdict, may_plan, request);
  } else {
    mend_on_engine(route, inspection, verdict);
  }
  return false;
}

void Guard::accept(const Route& route, const Inspection& inspection,
                   const Inspection::Verdict& verdict) {
  if (verdict.vouches) {
    route.widen_envelope(verdict.error, verdict.room);
    for (const auto& [name, value] : inspection.given()) held_bytes_ += value->data.size();
    if (earlier_.empty() || (earlier_.size() < kMostHeldInputs && held_bytes_ <= kMostHeldBytes))
      earlier_.push_back(inspection.given());
  }
  route.commit();
}

bool Guard::mend_with_cpu(const Route& route, const Inspection& inspection,
                          const Inspection::Verdict& verdict, bool may_plan, const void* request) {
  if (!verdict.holds) {
    const char* next =
        may_plan && replannings_ < kMostReplannings
            ? ", and answers such inputs until the model has been rescaled for them "
              "and compiled again; program.placement will show any ops that it keeps."
            : ".";
    core_->mailbox.post(
        cat("on the Neural Engine, ", verdict.cause, ". The CPU answered", next,
            inspection.is_sample() ? kAvoidTheCost
                                   : cat(" No new plan can help, since ", inspection.flaw(), ".")),
        WarningKind::Precision, request);
  }
  if (may_plan) plan_in_background(replanning_for(inspection), verdict.cause);
  if (verdict.holds) {
    route.commit();
  } else {
    inspection.answer(route.ports());
  }
  return !verdict.holds;
}

Replanning Guard::replanning_for(const Inspection& inspection) {
  Replanning replanning{*current().function, {inspection.given()}, options_, store_};
  if (const auto& filled = inspection.filled()) replanning.inputs.push_back(*filled);
  store_->store_parameters_in(replanning.function);
  // What follows from zeros, such as an epsilon alone, would stretch the ranges to no purpose.
  for (const compiler::NamedInputs& earlier : earlier_) {
    const auto was_blank = [&](const auto& entry) {
      return is_zeros(*entry.second) && !is_zeros(*inspection.given().at(entry.first));
    };
    if (std::ranges::none_of(earlier, was_blank)) replanning.inputs.push_back(earlier);
  }
  return replanning;
}

void Guard::plan_in_background(Replanning replanning, const std::string& cause) {
  earlier_.push_back(replanning.inputs[0]);
  ++replannings_;
  start([replanning = std::move(replanning), cause, gives_up = replannings_ > kMostReplannings,
         ops_before = ops_on_cpu(*current().loaded), core = core_, self = weak_from_this()] {
    std::vector<std::string> warnings;
    std::optional<Planned> planned;
    try {
      throw_if_stopped();
      planned = gives_up ? replanning.leave_to_cpu(cat("it was planned again ", kMostReplannings,
                                                       " times, and still ", cause))
                         : replanning.widen(warnings);
    } catch (const std::exception& error) {
      warnings.push_back(
          cat("the CPU goes on answering for the Neural Engine, since planning again failed: ",
              error.what()));
    }
    const std::shared_ptr<Guard> guard = self.lock();
    if (!guard) return;
    for (std::string& warning : warnings)
      core->mailbox.post(std::move(warning), WarningKind::General);
    if (!planned) return;
    if (const std::size_t ops = ops_on_cpu(*planned->loaded); ops > ops_before) {
      core->mailbox.post(
          cat("on the Neural Engine, ", cause, ". So ", ops - ops_before,
              " more op(s) now run on the CPU, as program.placement shows.", kAvoidTheCost),
          WarningKind::Precision);
    }
    guard->install(std::move(*planned));
  });
}

// The CPU may not answer, so the run waits for a new plan, and is repeated on that.
void Guard::mend_on_engine(const Route& route, const Inspection& inspection,
                           Inspection::Verdict verdict) {
  std::string obstacle = !inspection.is_sample() ? inspection.flaw()
                         : replannings_ < kMostReplannings
                             ? "rescaling is not enough"
                             : cat("the model has been planned again ", kMostReplannings, " times");
  if (route.loaded() == current().loaded && inspection.is_sample() &&
      replannings_ < kMostReplannings) {
    std::vector<std::string> warnings;
    // A failure that raises uses up no plan. One that nobody hears of must not recur for ever.
    replannings_ += verdict.holds;
    try {
      if (std::optional<Planned> planned = replanning_for(inspection).widen(warnings)) {
        replannings_ += !verdict.holds;
        earlier_.push_back(inspection.given());
        install(std::move(*planned));
      }
    } catch (const Error& error) {
      obstacle = cat("planning again failed: ", error.what());
    }
    for (std::string& warning : warnings)
      core_->mailbox.post(std::move(warning), WarningKind::General);
  }
  if (verdict.holds) return accept(route, inspection, verdict);

  if (const Planned planned = current(); planned.loaded != route.loaded()) {
    Route again(planned.loaded, route.ports());
    for (const BoundStep& step : again.take_steps()) step.binding->run();
    if (!planned.loaded->envelope) return again.commit();
    verdict = inspection.judge(again, *planned.function, options_, inspection.is_sample(), true);
    if (verdict.holds) return accept(again, inspection, verdict);
    return mend_on_engine(again, inspection, verdict);
  }
  // A mild drift is no reason to give no answer.
  if (verdict.error <= compiler::kLargestError) {
    verdict.vouches = inspection.is_sample() && verdict.room >= compiler::kLeastRoom;
    return accept(route, inspection, verdict);
  }
  if (route.error()) std::rethrow_exception(route.error());
  fail<DeviceError>("on the Neural Engine, ", verdict.cause,
                    "; allow_cpu lets the CPU answer, and "
                    "guard=False gives the engine's own answer (",
                    obstacle, ")");
}

}  // namespace aneext::runtime
