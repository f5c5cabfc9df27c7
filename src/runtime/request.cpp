#include "aneext/request.hpp"

#include <algorithm>
#include <iterator>
#include <span>

#include "backends/loop_budget.hpp"
#include "runtime/guard/guard.hpp"
#include "runtime/locks.hpp"
#include "runtime/names.hpp"
#include "runtime/request_state.hpp"
#include "runtime/views.hpp"

namespace aneext {
namespace runtime {
namespace {

class InFlight {
 public:
  explicit InFlight(RequestState& request) : request_(request) { request.begin(); }
  InFlight(const InFlight&) = delete;
  InFlight& operator=(const InFlight&) = delete;
  ~InFlight() { request_.end(); }

 private:
  RequestState& request_;
};

}  // namespace

RequestState::~RequestState() {
  const BriefLock lock;
  core->requests.erase(this);
}

void RequestState::begin() {
  if (in_flight.exchange(true, std::memory_order_acquire)) {
    core->slots.require_open();  // `close` marks each idle request for a moment.
    fail<InputError>("the request is in flight; wait for it, or use another");
  }
  if (!is_outdated()) return;
  try {
    follow_guard();
  } catch (const std::exception&) {
    end();
    throw;
  }
}

ArrayRef RequestState::result(std::size_t output) const {
  ArrayRef array = array_of(outputs[output].tensor.view());
  if (const auto memory = in_place.diverted(output)) array.data = memory->data();
  if (true_shapes) array.shape = true_shapes->outputs[output];
  return array;
}

bool RequestState::is_outdated() const {
  return guarded.guard != nullptr && guarded.guard->generation() != guarded.generation;
}

void RequestState::follow_guard() {
  const std::uint64_t generation = guarded.guard->generation();
  std::vector<BoundStep> bound = guarded.guard->bind(guarded.ports, guarded.by_cpu);
  std::ranges::move(std::span(steps).last(guarded.carries), std::back_inserter(bound));
  steps = std::move(bound);
  guarded.generation = generation;
}

void RequestState::run(bool counts) {
  {
    const InFlight marked(*this);
    const Slots::Run slot(core->slots, footprint);
    std::uint64_t engine_time = 0;
    try {
      backends::LoopBudget loops;
      for (const BoundStep& step : steps) {
        const backends::RunReport report = step.binding->run();
        engine_time += report.engine_nanoseconds;
        loops.spend(report.loop_iterations);
      }
    } catch (const std::exception&) {
      slot.fail_followers();
      if (counts) core->record(true, engine_time);
      throw;
    }
    if (counts) core->record(false, engine_time, guarded.by_cpu);
  }
  warn_user();
}

}  // namespace runtime

const std::vector<NamedTensor>& Request::inputs() const { return impl_->inputs; }
const std::vector<NamedTensor>& Request::outputs() const { return impl_->outputs; }
const std::vector<NamedTensor>& Request::states() const { return impl_->states; }

const Tensor& Request::input(std::string_view name) const {
  return inputs()[runtime::require_name(inputs(), name, "input")].tensor;
}

const Tensor& Request::output(std::string_view name) const {
  return outputs()[runtime::require_name(outputs(), name, "output")].tensor;
}

const Tensor& Request::state(std::string_view name) const {
  return states()[runtime::require_name(states(), name, "state")].tensor;
}

void Request::run() { impl_->run(); }

void Request::reset() {
  const runtime::InFlight marked(*impl_);
  // As any other write, it follows the requests that share a state, and ends its staleness.
  const runtime::Slots::Run slot(impl_->core->slots, impl_->reset_footprint);
  for (const NamedTensor& state : states()) runtime::zero_view(state.tensor.view());
}

}  // namespace aneext
