#include "runtime/stages/whole_check.hpp"

#include <algorithm>
#include <span>
#include <string>

#include "compiler/precision/judge.hpp"
#include "compiler/precision/survey.hpp"
#include "core/dtype.hpp"
#include "core/text.hpp"
#include "runtime/stages/walk.hpp"

namespace aneext::runtime {
namespace {

// A run that finds nothing, as a detector's can, shows nothing either.
constexpr int kAttempts = 4;

mil::ConstantPtr copied(const backends::View& view) {
  return constant_of(dense_copy(array_of(view), view.layout.dtype, "tensor", ""));
}

Choices choices_of(const StagedRun& run) {
  Choices choices;
  for (const Lease& lease : run.leases()) {
    for (const NamedTensor& output : lease.request()->outputs) {
      if (!is_float(output.tensor.dtype()))
        choices.emplace(output.name, copied(output.tensor.view()));
    }
  }
  return choices;
}

bool is_blank(const backends::View* view) {
  return view == nullptr || extremes_of(*view).is_zero();
}

struct Comparison {
  bool is_conclusive = true;
  std::string stray = {};
};

Comparison compare_whole(const compiler::Sample& whole, const Views& results, const StagedRun& run,
                         const backends::LoadOptions& options) {
  compiler::Constants expected;
  try {
    expected = replay(whole, choices_of(run), options);
  } catch (const InputError& error) {
    return {.stray = cat("the model runs, but in fp32 it raises (", error.what(), ")")};
  }
  Comparison comparison;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const std::string name = cat("output ", quote(whole.function.outputs[i]));
    if (expected[i]->type.shape != results[i]->layout.shape) return {.is_conclusive = false};
    const compiler::Difference difference = compiler::compare(*expected[i], *copied(*results[i]));
    if (difference.size == 0) comparison.is_conclusive = false;
    if (!is_float(expected[i]->type.dtype)) continue;
    if (difference.differs_in_infinities || std::isinf(difference.error))
      return {.stray = cat(name, " differs from fp32 in what is NaN or infinite")};
    if (difference.error > compiler::kLargestError)
      return {.stray = cat(name, " is off by ", compiler::two_digits(100 * difference.error), "%")};
  }
  return comparison;
}

}  // namespace

std::shared_ptr<SpecializedProgram> WholeCheck::replacement() const {
  const BriefLock lock;
  return replacement_;
}

bool WholeCheck::is_due(const StagedRun& run) {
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
    if (std::exchange(seen->second, now) != now) attempts_left_ = kAttempts;
  }
  return follows_engine && attempts_left_ > 0;
}

bool WholeCheck::passes(const mil::Function& function, const Views& arguments, const Views& results,
                        const StagedRun& run, StageLoader& loader, const void* address) {
  if (!is_due(run) || std::ranges::all_of(arguments, is_blank)) return !replacement();
  // A run that ends meanwhile waits for the verdict.
  const std::lock_guard slow_lock(mutex_);
  if (replacement()) return false;
  if (!is_due(run)) return true;
  const ProgramOptions options = loader.options();
  Comparison comparison;
  // Two runs of a random op differ.
  if (options.plan.guard && options.allow_cpu && !compiler::draws_random_numbers(function)) {
    compiler::Sample whole{function, {}};
    loader.store().store_parameters_in(whole.function);
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      whole.arguments.push_back(arguments[i] != nullptr ? copied(*arguments[i])
                                                        : whole.function.inputs[i].initial);
    }
    comparison = compare_whole(whole, results, run, options.load);
  }
  if (comparison.stray.empty()) {
    const BriefLock lock;
    attempts_left_ = comparison.is_conclusive ? 0 : attempts_left_ - 1;
    return true;
  }
  const std::string cause = cat("on the Neural Engine, ", comparison.stray,
                                ", since a later stage magnifies the rounding of an earlier one");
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
