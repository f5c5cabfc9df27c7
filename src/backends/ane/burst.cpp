#include "backends/ane/burst.hpp"

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <mutex>

#include "aneext/status.hpp"
#include "backends/ane/driver/driver.hpp"
#include "core/half.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"

namespace aneext::backends::ane {
namespace {

struct BurstLog {
  std::mutex mutex;
  std::condition_variable released;
  int in_flight = 0;
  BurstResult result;
};

class BurstRequest final : public CompletionHandler {
 public:
  BurstRequest(BurstLog& log, int number, Executable& program, View input)
      : log_(log),
        number_(number),
        output_{allocate_surface(program.outputs()[0].size), program.outputs()[0]},
        binding_(program.bind({std::move(input)}, {output_})) {}

  const View& output() const { return output_; }

  void submit(const FencePoint& gate) {
    {
      const std::lock_guard lock(log_.mutex);
      log_.result.peak_in_flight = std::max(log_.result.peak_in_flight, ++log_.in_flight);
    }
    binding_->submit(*this, gate, {});
  }

  void completed(std::exception_ptr error, RunReport) noexcept override {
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
  View output_;
  std::unique_ptr<Binding> binding_;
};

Loaded load_burst(const Burst& burst) {
  ModelSource source{.folder = burst.folder,
                     .key = burst.key,
                     .inputs = {{"x", DType::Float16, burst.shape}},
                     .outputs = {{"y", DType::Float16, burst.shape}},
                     .temporary = !burst.keep};
  try {
    return load(source);
  } catch (const DeviceError& error) {
    if (cause_of(error) != Cause::Unknown || !has_route(Route::Memory)) throw;
  }
  source.route = Route::Memory;
  return load(source);
}

}  // namespace

BurstResult run_burst(const Burst& burst) {
  if (burst.requests < 1 || burst.requests > limits::kQueueDepth) {
    fail<InputError>("a burst has 1 to ", limits::kQueueDepth, " requests, not ", burst.requests);
  }
  BurstLog log;
  std::deque<BurstRequest> requests;
  for (int copy = 0; copy < burst.programs; ++copy) {
    const Loaded loaded = load_burst(burst);
    log.result.cache_hit = loaded.cache_hit;
    log.result.wiring = loaded.wiring;
    const Layout& layout = loaded.executable->inputs()[0];
    View input{allocate_surface(layout.size), layout};
    for (int i = 0; i < burst.requests; ++i) {
      requests.emplace_back(log, static_cast<int>(requests.size()), *loaded.executable, input);
      if (burst.chained) input = requests.back().output();
    }
  }

  const FencePoint gate{burst.gated ? make_shared_event() : nullptr, 1};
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

}  // namespace aneext::backends::ane
