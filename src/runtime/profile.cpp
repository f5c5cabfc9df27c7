#include "runtime/profile.hpp"

#include <algorithm>
#include <utility>

#include "core/stopwatch.hpp"
#include "core/text.hpp"
#include "runtime/guard/guard.hpp"
#include "runtime/queue/waiting.hpp"
#include "runtime/stages/staged_step.hpp"

namespace aneext::runtime {
namespace {

StagedStep* stages_of(const RequestState& request) {
  return request.steps.empty() ? nullptr
                               : dynamic_cast<StagedStep*>(request.steps[0].binding.get());
}

}  // namespace

void warm_up(const Lease& lease) {
  RequestState& request = *lease.request();
  const Guard* guard = request.guarded.guard;
  do {
    request.run(false);
    for (const NamedTensor& state : request.states) zero_view(state.tensor.view());
    if (guard != nullptr) poll_until([&] { return !guard->is_planning(); });
  } while (request.is_outdated());
  if (const StagedStep* stages = stages_of(request))
    poll_until([guards = stages->guards()] { return !any_is_planning(guards); });
  request.warn_user();
}

void warm_up_unguarded(const Lease& lease) {
  RequestState& request = *lease.request();
  if (request.is_outdated()) request.follow_guard();
  const Slots::Run slot(request.core->slots, request.footprint);
  for (const BoundStep& step : request.steps) {
    if (!step.is_verdict) step.binding->run();
  }
}

std::vector<ProfileEntry> profile(const Lease& lease) {
  using Kind = ProfileEntry::Kind;
  warm_up(lease);
  RequestState& request = *lease.request();
  const Slots::Run slot(request.core->slots, request.footprint);
  std::vector<ProfileEntry> entries;
  int segments = 0;
  double start = 0;  // The time spent on `entries` is no part of the run.
  const auto time_step = [&](const BoundStep& step) {
    const Stopwatch watch;
    std::vector<backends::OpTiming> ops = step.binding->profile();
    double duration = watch.seconds();
    // The backend's own clock leaves out the writing of its report.
    if (!ops.empty()) {
      duration = static_cast<double>(ops.back().start_nanoseconds + ops.back().nanoseconds) * 1e-9;
    }
    if (step.segment != nullptr) {
      entries.push_back({Kind::Segment, step.segment->backend->device(),
                         cat("segment ", segments++), "", start, duration});
    } else {
      entries.push_back({Kind::Conversion, Device::Cpu, step.is_verdict ? "guard" : "conversion",
                         "", start, duration});
    }
    for (backends::OpTiming& op : ops) {
      entries.push_back({Kind::Op, Device::Cpu, std::move(op.description), std::move(op.kind),
                         start + static_cast<double>(op.start_nanoseconds) * 1e-9,
                         static_cast<double>(op.nanoseconds) * 1e-9});
    }
    start += duration;
    return backends::RunReport{};
  };
  if (StagedStep* stages = stages_of(request)) {
    stages->run_with(time_step);
  } else {
    std::ranges::for_each(request.steps, time_step);
  }
  return entries;
}

}  // namespace aneext::runtime
