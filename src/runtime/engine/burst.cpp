#include "runtime/engine/burst.hpp"

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <mutex>

#include "aneext/status.hpp"
#include "backends/ane/backend.hpp"
#include "core/half.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"

namespace aneext::engine {
namespace {

namespace ane = backends::ane;

struct BurstLog {
  std::mutex mutex;
  std::condition_variable released;
  int in_flight = 0;
  BurstResult result;
};

class BurstRequest final : public backends::Completion {
 public:
  BurstRequest(BurstLog& log, int number, backends::Executable& program, backends::View input)
      : log_(log),
        number_(number),
        output_{ane::allocate_surface(program.outputs()[0].size), program.outputs()[0]},
        binding_(program.bind({std::move(input)}, {output_})) {}

  const backends::View& output() const { return output_; }

  void submit(const backends::FencePoint& gate) {
    {
      const std::lock_guard lock(log_.mutex);
      log_.result.peak_in_flight = std::max(log_.result.peak_in_flight, ++log_.in_flight);
    }
    binding_->submit(*this, gate, {});
  }

  void completed(std::exception_ptr error, backends::RunReport) noexcept override {
    const std::lock_guard lock(log_.mutex);
    log_.result.order.push_back(number_);
    if (error) log_.result.errors.push_back(Status(error).message());
  }

  void released() noexcept override {
    const std::lock_guard lock(log_.mutex);
    --log_.in_flight;
    log_.released.notify_all();
  }

 private:
  BurstLog& log_;
  int number_;
  backends::View output_;
  std::unique_ptr<backends::Binding> binding_;
};

}  // namespace

BurstResult run_burst(const Burst& burst) {
  if (burst.requests < 1 || burst.requests > limits::kQueueDepth) {
    fail<InputError>("a burst has 1 to ", limits::kQueueDepth, " requests, not ", burst.requests);
  }
  BurstLog log;
  std::deque<BurstRequest> requests;
  for (int copy = 0; copy < burst.programs; ++copy) {
    const ane::Loaded loaded = ane::load({.folder = burst.folder,
                                          .key = burst.key,
                                          .inputs = {{"x", DType::Float16, burst.shape}},
                                          .outputs = {{"y", DType::Float16, burst.shape}},
                                          .temporary = !burst.keep});
    log.result.cache_hit = loaded.cache_hit;
    log.result.wiring = loaded.wiring;
    const backends::Layout& layout = loaded.executable->inputs()[0];
    backends::View input{ane::allocate_surface(layout.size), layout};
    for (int i = 0; i < burst.requests; ++i) {
      requests.emplace_back(log, static_cast<int>(requests.size()), *loaded.executable, input);
      if (burst.chained) input = requests.back().output();
    }
  }

  const backends::FencePoint gate{burst.gated ? ane::make_shared_event() : nullptr, 1};
  for (BurstRequest& request : requests) request.submit(gate);
  if (gate.fence) gate.fence->signal(gate.value);
  std::unique_lock lock(log.mutex);
  log.released.wait(lock, [&] { return log.in_flight == 0; });
  for (const BurstRequest& request : requests) {
    std::uint16_t half = 0;
    std::memcpy(&half, request.output().buffer->data(), sizeof half);
    log.result.first_values.push_back(half_to_float(half));
  }
  return log.result;
}

}  // namespace aneext::engine
