#include "runtime/stages/whole_check.hpp"

#include <algorithm>
#include <cmath>
#include <span>

#include "compiler/precision/judge.hpp"
#include "core/text.hpp"
#include "runtime/stages/comparison.hpp"

namespace aneext::runtime {
namespace {

// Of runs that show little: with a blank result, or with shapes that a near tie has changed.
constexpr int kAttempts = 4;

bool is_blank(const backends::View* view) {
  return view == nullptr || element_count(view->layout.shape) == 0 ||
         extremes_of(*view, 0x1p-126F).is_zero();
}

StagedRecord record_of(const mil::Function& function, const WholeCheck::Outcome& outcome) {
  StagedRecord record;
  for (const Lease& lease : outcome.run.leases()) {
    for (const NamedTensor& input : lease.request()->inputs)
      record.inputs.emplace(input.name, copied(input.tensor.view()));
    for (const NamedTensor& output : lease.request()->outputs)
      record.outputs.emplace(output.name, copied(output.tensor.view()));
  }
  for (const backends::View* result : outcome.results) record.results.push_back(copied(*result));
  for (std::size_t i = 0; i < function.inputs.size(); ++i) {
    if (function.body.params[i]->type.is_state())
      record.results.push_back(copied(*outcome.next_arguments[i]));
  }
  return record;
}

}  // namespace

std::shared_ptr<SpecializedProgram> WholeCheck::replacement() const {
  const BriefLock lock;
  return replacement_;
}

bool WholeCheck::is_due(const StagedRun& run, const Way& way) {
  if (run.leases().empty()) return false;
  bool follows_engine = false;
  const BriefLock lock;
  std::erase_if(inspections_seen_, [](const auto& seen) { return seen.first.expired(); });
  for (const Lease& lease : std::span(run.leases()).first(run.leases().size() - 1)) {
    const RequestState& request = *lease.request();
    if (request.guarded.guard == nullptr || request.guarded.by_cpu) continue;
    follows_engine = true;
    const std::weak_ptr<Guard> guard = request.guarded.guard->weak_from_this();
    auto seen = std::ranges::find_if(inspections_seen_, [&](const auto& other) {
      return !other.first.owner_before(guard) && !guard.owner_before(other.first);
    });
    if (seen == inspections_seen_.end()) seen = inspections_seen_.insert(seen, {guard, -1});
    const int now = request.guarded.guard->inspections();
    if (std::exchange(seen->second, now) != now) attempts_.clear();
  }
  return follows_engine && attempts_[way] < kAttempts;
}

bool WholeCheck::passes(const mil::Function& function, const Outcome& outcome, StageLoader& loader,
                        const void* address) {
  const Way way{outcome.run.branches, std::ranges::any_of(outcome.results, is_blank)};
  if (!is_due(outcome.run, way) || std::ranges::all_of(outcome.arguments, is_blank))
    return !replacement();
  // A run that ends meanwhile waits for the verdict.
  const std::lock_guard slow_lock(mutex_);
  if (replacement()) return false;
  if (!is_due(outcome.run, way)) return true;
  const ProgramOptions options = loader.options();
  Comparison comparison;
  // Two runs of a random op differ.
  if (options.plan.guard && options.allow_cpu && !compiler::draws_random_numbers(function)) {
    compiler::Sample whole{function, {}};
    loader.store().store_parameters_in(whole.function);
    for (std::size_t i = 0; i < outcome.arguments.size(); ++i) {
      whole.arguments.push_back(outcome.arguments[i] != nullptr ? copied(*outcome.arguments[i])
                                                                : whole.function.inputs[i].initial);
    }
    comparison = compare_with_fp32(std::move(whole), record_of(function, outcome), options.load);
  }
  if (comparison.stray.empty()) {
    const bool shows_little = way.second || std::ranges::count(comparison.errors, HUGE_VAL) > 0;
    const BriefLock lock;
    attempts_[way] += shows_little ? 1 : kAttempts;
    return true;
  }
  const std::string cause =
      cat("on the Neural Engine, ", comparison.stray, ", though each stage holds on its own");
  LoadReport report;
  mil::Function copy = function;
  const std::shared_ptr<SpecializedProgram> on_cpu = loader.load(copy, report, cause);
  on_cpu->core->mailbox.post(cat(cause, ". The CPU answers from now on."), WarningKind::Precision,
                             address);
  const BriefLock lock;
  replacement_ = on_cpu;
  return false;
}

}  // namespace aneext::runtime
