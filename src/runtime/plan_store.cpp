#include "runtime/plan_store.hpp"

#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <utility>

#include "runtime/queue/waiting.hpp"

namespace aneext::runtime {
namespace {

std::vector<Segment> placement_of(compiler::Plan& plan) {
  std::vector<Segment> placement;
  for (const compiler::Segment* segment : plan.segments()) {
    placement.push_back({segment->backend->device(), {}, segment->reason});
    for (const compiler::SourceOp& op : segment->ops) placement.back().ops.push_back(op.kind);
  }
  return placement;
}

void merge_calibration(mil::Calibration& into, const mil::Calibration& more) {
  mil::widen(into.ranges, more.ranges);
  into.is_provisional = into.is_provisional || more.is_provisional;
  into.cpu_ops.insert(more.cpu_ops.begin(), more.cpu_ops.end());
}

}  // namespace

PlanStore::Turn::Turn(PlanStore& store) : store_(store) {
  const long process = getpid();
  poll_until([&] {
    throw_if_stopped();
    return store.compiling_process_.exchange(process) != process;
  });
}

void PlanStore::require_open() const {
  if (is_closed_) throw Error("the program is closed");
}

std::shared_ptr<LoadedPlan> PlanStore::add(compiler::Plan plan, const StagePath& stage,
                                           const LoadReport& report,
                                           const mil::Calibration* learned) {
  const std::lock_guard slow_lock(mutex_);
  require_open();
  if (learned != nullptr) merge_calibration(learned_, *learned);
  auto loaded = std::make_shared<LoadedPlan>(std::move(plan), parameters_.values());
  // Parameters prove no range: they may have changed since the samples ran.
  if (loaded->envelope && parameters_.values().empty()) loaded->envelope->admit_samples();
  std::erase_if(living_, [](const auto& other) { return other.expired(); });
  living_.push_back(loaded);
  set_placement(stage, placement_of(loaded->plan));

  const BriefLock lock;
  for (const Segment& segment : stages_.at(stage))
    engine_segments_ += segment.device == Device::Ane;
  compiled_segments_ += report.compiled_segments;
  stats_.cache_hit = engine_segments_ > 0 && compiled_segments_ == 0;
  stats_.compile_time += report.compile_seconds;
  stats_.load_time += report.load_seconds;
  return loaded;
}

void PlanStore::place(const StagePath& stage, std::vector<Segment> segments) {
  const std::lock_guard lock(mutex_);
  set_placement(stage, std::move(segments));
}

void PlanStore::set_placement(const StagePath& stage, std::vector<Segment> segments) {
  // It replaces the stages that it lies in, and those that lie in it.
  std::erase_if(stages_, [&](const auto& other) {
    const auto [mine, theirs] = std::ranges::mismatch(stage, other.first);
    return mine == stage.end() || theirs == other.first.end();
  });
  stages_[stage] = std::move(segments);
  std::vector<Segment> all;
  for (const auto& entry : stages_) all.insert(all.end(), entry.second.begin(), entry.second.end());
  auto placement = std::make_shared<const std::vector<Segment>>(std::move(all));
  const BriefLock lock;
  placement_.swap(placement);
}

ParameterValues PlanStore::stage(const NamedArrays& arrays) {
  const std::lock_guard lock(mutex_);
  require_open();
  return parameters_.stage(arrays);
}

void PlanStore::set_parameters(const ParameterValues& staged) {
  const std::lock_guard lock(mutex_);
  require_open();
  const auto exchange = [&] {
    parameters_.exchange(staged);
    for (const std::weak_ptr<LoadedPlan>& living : living_) {
      const std::shared_ptr<LoadedPlan> loaded = living.lock();
      if (!loaded) continue;
      // A last run on a plan that has been replaced is then checked, with the new values.
      if (loaded->envelope) loaded->envelope->clear();
      if (!loaded->is_replaced || !loaded->envelope) loaded->refresh_parameters();
    }
  };
  try {
    exchange();
  } catch (const InputError&) {
    // A value is too large for the engine's fp16.
    exchange();
    throw;
  }
}

void PlanStore::store_parameters_in(mil::Function& function) {
  const std::lock_guard lock(mutex_);
  require_open();
  parameters_.store_in(function);
}

void PlanStore::store_calibration_in(mil::Function& function) {
  const std::lock_guard lock(mutex_);
  if (!learned_.is_provisional) return;
  mil::Calibration calibration = mil::calibration_in(function.attributes);
  merge_calibration(calibration, learned_);
  mil::set_calibration(function.attributes, calibration);
}

void PlanStore::close() {
  const std::lock_guard lock(mutex_);
  is_closed_ = true;
  parameters_ = Parameters(mil::Function{});
}

std::shared_ptr<const std::vector<Segment>> PlanStore::placement() const {
  const BriefLock lock;
  return placement_;
}

Stats PlanStore::stats() const {
  const BriefLock lock;
  return stats_;
}

}  // namespace aneext::runtime
