#include "runtime/profile.hpp"

#include <utility>

#include "backends/cpu/backend.hpp"
#include "core/text.hpp"
#include "runtime/stopwatch.hpp"

namespace aneext::runtime {

void run_uncounted(const Lease& lease) {
  RequestState& request = *lease.request();
  const Slots::Run slot(request.core->slots, request.footprint);
  for (const Stage& stage : request.stages) stage.binding->run();
}

std::vector<ProfileEntry> profile(const Lease& lease) {
  using Kind = ProfileEntry::Kind;
  run_uncounted(lease);
  RequestState& request = *lease.request();
  for (const NamedTensor& state : request.states) zero_view(state.tensor.view());

  const Slots::Run slot(request.core->slots, request.footprint);
  std::vector<ProfileEntry> entries;
  double start = 0;  // The time spent on `entries` is no part of the run.
  for (const Stage& stage : request.stages) {
    const bool is_segment = stage.segment >= 0;
    std::vector<backends::cpu::OpTiming> ops;
    const Stopwatch watch;
    if (is_segment && stage.device == Device::Cpu) {
      ops = backends::cpu::profile(*stage.binding);
    } else {
      stage.binding->run();
    }
    double duration = watch.seconds();
    // The backend's own clock leaves out the writing of its report.
    if (!ops.empty()) {
      duration = static_cast<double>(ops.back().start_nanoseconds + ops.back().nanoseconds) * 1e-9;
    }
    entries.push_back({is_segment ? Kind::Segment : Kind::Conversion, stage.device,
                       is_segment ? cat("segment ", stage.segment) : "conversion", "", start,
                       duration});
    for (backends::cpu::OpTiming& op : ops) {
      entries.push_back({Kind::Op, Device::Cpu, std::move(op.description), std::move(op.kind),
                         start + static_cast<double>(op.start_nanoseconds) * 1e-9,
                         static_cast<double>(op.nanoseconds) * 1e-9});
    }
    start += duration;
  }
  return entries;
}

}  // namespace aneext::runtime
