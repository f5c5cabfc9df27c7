#include "runtime/lease.hpp"

#include <utility>

#include "core/limits.hpp"
#include "core/stopwatch.hpp"
#include "runtime/locks.hpp"
#include "runtime/program_state.hpp"
#include "runtime/request_builder.hpp"

namespace aneext::runtime {
namespace {

// A full queue, and as many results on their way to the caller.
constexpr std::size_t kIdleRequests = std::size_t{2} * limits::kQueueDepth;

// Filling this much takes a few microseconds.
constexpr std::size_t kQuickBytes = 64 << 10;

// A queue that fills builds 127 requests, and giving up Python's lock can cost 5 ms for each.
constexpr double kQuickBuildSeconds = 100e-6;

std::size_t bytes_to_fill(const SpecializedProgram& specialized) {
  std::size_t bytes = 0;
  for (const auto& port : specialized.ports->inputs)
    bytes += specialized.ports->tensors[port.tensor].layout.size;
  for (const auto& port : specialized.ports->states)
    bytes += specialized.ports->tensors[port.tensor].layout.size;
  return bytes;
}

std::shared_ptr<RequestState> pop_idle_request(SpecializedProgram& specialized) {
  if (specialized.idle_requests.empty()) return nullptr;
  std::shared_ptr<RequestState> request = std::move(specialized.idle_requests.back());
  specialized.idle_requests.pop_back();
  return request;
}

}  // namespace

// Delegating lets the destructor give the request back if `fill` throws.
Lease::Lease(ProgramState& program, std::span<const ArrayRef> inputs, bool in_place) : Lease() {
  ProgramState::Call call = program.prepare_call(inputs);
  specialized_ = std::move(call.specialized);
  take();
  fill(inputs, std::move(call.true_shapes), in_place);
}

Lease::Lease(std::shared_ptr<SpecializedProgram> specialized)
    : specialized_(std::move(specialized)) {
  take();
  for (const NamedTensor& input : request_->inputs) zero_view(input.tensor.view());
  fill({});
}

Lease Lease::unfilled(std::shared_ptr<SpecializedProgram> specialized) {
  Lease lease;
  lease.specialized_ = std::move(specialized);
  lease.take();
  return lease;
}

Lease Lease::if_quick(ProgramState& program, std::span<const ArrayRef> inputs) {
  Lease lease;
  {
    const BriefLock lock;
    const std::shared_ptr<SpecializedProgram>* specialized = program.find_by_shapes(inputs);
    if (specialized == nullptr || bytes_to_fill(**specialized) > kQuickBytes) return lease;
    lease.request_ = pop_idle_request(**specialized);
    if (!lease.request_ && !(*specialized)->builds_quickly) return lease;
    lease.specialized_ = *specialized;
  }
  if (!lease.request_) lease.take();
  lease.fill(inputs);
  return lease;
}

Lease& Lease::operator=(Lease&& other) noexcept {
  if (this != &other) {
    give_back();
    request_ = std::move(other.request_);
    specialized_ = std::move(other.specialized_);
  }
  return *this;
}

Lease::~Lease() { give_back(); }

void Lease::take() {
  {
    const BriefLock lock;
    // With the room reserved, giving a request back cannot fail.
    specialized_->idle_requests.reserve(kIdleRequests);
    request_ = pop_idle_request(*specialized_);
  }
  if (request_) return;
  const Stopwatch building;
  request_ = build_pooled_request(*specialized_);
  const BriefLock lock;
  specialized_->builds_quickly |= building.seconds() < kQuickBuildSeconds;
}

void Lease::fill(std::span<const ArrayRef> inputs, std::shared_ptr<const TrueShapes> true_shapes,
                 bool in_place) {
  request_->true_shapes = std::move(true_shapes);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const NamedTensor& port = request_->inputs[i];
    if (request_->true_shapes) {
      write_padded(inputs[i], port.tensor.view(), port.name);
    } else if (!in_place || !request_->in_place.borrow(i, inputs[i])) {
      write_view(inputs[i], port.tensor.view(), "input", port.name);
    }
  }
  if (in_place && !request_->true_shapes) request_->in_place.divert_outputs();
  for (const NamedTensor& state : request_->states) zero_view(state.tensor.view());
}

void Lease::give_back() noexcept {
  if (!request_ || request_->in_flight.load(std::memory_order_acquire)) return;
  request_->in_place.restore();
  const BriefLock lock;
  auto& idle = specialized_->idle_requests;
  if (idle.size() < kIdleRequests && !request_->is_outdated()) idle.push_back(std::move(request_));
}

}  // namespace aneext::runtime
