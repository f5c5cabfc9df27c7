// Synchronous runs beside queued requests, and beside each other.
#include <atomic>
#include <future>
#include <memory>
#include <random>
#include <utility>

#include "core/host.hpp"
#include "rig.hpp"
#include "runtime/locks.hpp"
#include "runtime/queue/scheduler.hpp"

namespace rig {
namespace {

using aneext::Tensor;

/// Stops the threads that pass it, until it opens.
class Gate {
 public:
  void pass() {
    ++arrivals_;
    open_.wait(false);
  }
  bool is_reached() const {
    return eventually([&] { return arrivals_ > 0; });
  }
  void open() {
    open_ = true;
    open_.notify_all();
  }

 private:
  std::atomic<int> arrivals_ = 0;
  std::atomic<bool> open_ = false;
};

class CallStep final : public aneext::backends::HostBinding {
 public:
  explicit CallStep(std::function<void()> call) : call_(std::move(call)) {}
  aneext::backends::RunReport run() override {
    call_();
    return {};
  }

 private:
  std::function<void()> call_;
};

void begin_runs_with(const Request& request, std::function<void()> call) {
  auto& steps = request.impl()->steps;
  steps.insert(steps.begin(), {std::make_unique<CallStep>(std::move(call))});
}

/// A synchronous run on another thread, which has started and has yet to touch its tensors.
class HeldRun {
 public:
  explicit HeldRun(Request request, bool fails = false) {
    begin_runs_with(request, [gate = gate_, fails] {
      gate->pass();
      if (fails) throw aneext::DeviceError("on purpose, in a test");
    });
    run_ = std::async(std::launch::async, [request]() mutable { request.run(); });
    CHECK(gate_->is_reached());
  }
  HeldRun(const HeldRun&) = delete;
  HeldRun& operator=(const HeldRun&) = delete;
  ~HeldRun() { gate_->open(); }

  void finish() {
    gate_->open();
    run_.get();
  }

 private:
  std::shared_ptr<Gate> gate_ = std::make_shared<Gate>();
  std::future<void> run_;
};

thread_local std::atomic<bool>* went_to_sleep = nullptr;

/// Calls `call` on another thread, and returns once that waits for the scheduler.
std::future<void> start_waiting(const std::function<void()>& call) {
  [[maybe_unused]] static const auto hook =
      aneext::host().unlocked = [](aneext::FunctionRef<void> sleep) {
        if (went_to_sleep != nullptr) *went_to_sleep = true;
        sleep();
      };
  const auto asleep = std::make_shared<std::atomic<bool>>(false);
  auto result = std::async(std::launch::async, [call, asleep] {
    went_to_sleep = asleep.get();
    call();
  });
  CHECK(eventually(
      [&] { return *asleep || result.wait_for(Seconds(0)) == std::future_status::ready; }));
  CHECK(asleep->load());
  return result;
}

/// The scheduler signals a fence under its lock, so this one can keep that lock.
class GateFence final : public aneext::backends::Fence {
 public:
  std::uint64_t value() const override { return 0; }
  void signal(std::uint64_t /*value*/) override { gate.pass(); }

  Gate gate;
};

/// Whether `call` ends while other threads hold both of the process's locks.
bool needs_no_lock(const std::function<void()>& call, Seconds patience = kPatience) {
  const auto fence = std::make_shared<GateFence>();
  aneext::runtime::Timeline timeline(fence);
  std::thread holder([&] { aneext::runtime::Scheduler::instance().signal(timeline, 1); });
  CHECK(fence->gate.is_reached());
  std::future<void> result;
  bool has_ended = false;
  {
    const aneext::runtime::BriefLock lock;
    result = std::async(std::launch::async, call);
    has_ended = result.wait_for(patience) == std::future_status::ready;
  }
  fence->gate.open();
  holder.join();
  result.get();
  return has_ended;
}

/// Tensors of 32 values, at any offset in one array of ones. Each is a buffer of its own.
class Memory {
 public:
  Memory() { values_->fill(0x3c00); }
  Tensor at(std::size_t offset) const {
    return Tensor::from_memory(&values_->at(offset), {1, 1, 1, 32}, aneext::DType::Float16, {},
                               values_);
  }
  Request request(const Program& program, std::size_t x, std::size_t y) const {
    return program.request({.bind = {{"x", at(x)}, {"y", at(y)}}});
  }

 private:
  using Values = std::array<std::uint16_t, 256>;
  std::shared_ptr<Values> values_ = std::make_shared<Values>();
};

/// A CPU queue starts its requests in order, so one that could have started has ended by now.
void let_ready_requests_end(const Program& program, aneext::Queue& queue) {
  Request marker = program.request();
  CHECK(queue.submit(marker).wait().ok());
}

}  // namespace

TEST_CASE_FIXTURE(Rig,
                  "a queued request waits for just the synchronous runs that it conflicts with") {
  struct Case {
    std::size_t x;
    std::size_t y;
    bool waits;
  };
  const Program program = doubling(Device::Cpu);
  auto queue = program.queue();
  // The run reads from 32 to 64, and writes from 96 to 128.
  for (const Case& ports : {Case{96, 192, true}, Case{192, 32, true}, Case{192, 96, true},
                            Case{65, 192, true}, Case{127, 192, true}, Case{192, 1, true},
                            Case{32, 192, false}, Case{40, 128, false}, Case{64, 0, false}}) {
    for (const bool is_made_during_run : {false, true}) {
      CAPTURE(ports.x);
      CAPTURE(ports.y);
      const Memory memory;
      Request queued = memory.request(program, ports.x, ports.y);
      HeldRun run(memory.request(program, 32, 96));
      if (is_made_during_run) queued = memory.request(program, ports.x, ports.y);
      const auto ticket = queue.submit(queued);
      let_ready_requests_end(program, queue);
      CHECK(ticket.done() == !ports.waits);
      run.finish();
      CHECK(ticket.wait().ok());
      if (ports.x == 96) CHECK(read(queued.output("y")) == 4);
    }
  }
}

TEST_CASE_FIXTURE(Rig, "runs, resets and queued requests take their turns at one state") {
  const Program program = doubling(Device::Cpu);
  const Memory memory;
  const auto step = [&] {
    return program.request({.bind = {{"x", memory.at(0)}}, .carry = {{"y", "x"}}});
  };
  auto queue = program.queue();
  Request second = step();
  Request third = step();
  Request reader = memory.request(program, 0, 32);
  Request fifth = step();
  HeldRun first(step());
  queue.submit(second);
  auto running = start_waiting([&] { third.run(); });
  queue.submit(reader);
  auto resetting = start_waiting([&] { fifth.reset(); });
  first.finish();
  running.get();
  resetting.get();
  CHECK(read(memory.at(32)) == 16);
  CHECK(read(memory.at(0)) == 0);
}

TEST_CASE_FIXTURE(Rig,
                  "a request follows a run that is still waiting, unless that needs its signal") {
  const Program program = doubling(Device::Cpu);
  const Memory memory;
  const aneext::Event event;
  auto queue = program.queue();
  Request producer = memory.request(program, 0, 32);
  Request middle = memory.request(program, 32, 64);
  Request follower = memory.request(program, 64, 96);
  queue.submit(producer, {}, {.wait = {{event, 1}}});
  auto running = start_waiting([&] { middle.run(); });
  const auto ticket = queue.submit(follower);
  let_ready_requests_end(program, queue);
  CHECK_FALSE(ticket.done());

  Request signaller = memory.request(program, 64, 128);
  CHECK(queue.submit(signaller, {}, {.signal = {{event, 1}}}).wait_for(kPatience));
  running.get();
  CHECK(ticket.wait().ok());
  CHECK(read(memory.at(128)) == 2);
  CHECK(read(memory.at(96)) == 8);
}

TEST_CASE_FIXTURE(Rig, "a run that fails, or never starts, fails the requests that wait for it") {
  const Program program = doubling(Device::Cpu);
  const Program other = doubling(Device::Cpu);
  const Memory memory;
  auto queue = program.queue();
  Request middle = memory.request(program, 32, 64);
  Request last = memory.request(program, 64, 96);
  {
    HeldRun run(memory.request(program, 0, 32), true);
    auto running = start_waiting([&] { middle.run(); });
    const auto ticket = queue.submit(last);
    CHECK_THROWS_AS(run.finish(), aneext::DeviceError);
    CHECK_THROWS_WITH(running.get(), doctest::Contains("stale"));
    CHECK(ticket.wait().message().find("stale") != std::string::npos);
  }
  HeldRun run(memory.request(program, 0, 32));
  Request closed = memory.request(other, 32, 64);
  auto running = start_waiting([&] { closed.run(); });
  const auto ticket = queue.submit(last);
  other.close();
  CHECK_THROWS_WITH(running.get(), "the program is closed");
  CHECK(ticket.wait().message().find("stale") != std::string::npos);
}

TEST_CASE_FIXTURE(Rig, "a request that waits for a run can be cancelled, and has its deadline") {
  const Program program = doubling(Device::Cpu);
  const Memory memory;
  auto queue = program.queue({.deadline = Seconds(0.02)});
  auto patient = program.queue();
  Request reader = memory.request(program, 32, 64);
  HeldRun run(memory.request(program, 0, 32));
  CHECK(patient.submit(reader).cancel());
  CHECK(queue.submit(reader).wait().message().find("earlier requests") != std::string::npos);
  run.finish();
  reader.run();
  CHECK(read(reader.output("y")) == 4);
}

TEST_CASE_FIXTURE(Rig, "a run that conflicts with nothing in flight takes no lock") {
  const Program program = doubling(Device::Cpu);
  const Memory memory;
  const aneext::Event event;
  auto queue = program.queue({.depth = 1});
  Request cancelled = memory.request(program, 0, 64);
  Request queued = memory.request(program, 0, 32);
  Request finished = memory.request(program, 96, 128);
  Request extra = program.request();
  CHECK(queue.submit(finished).wait().ok());
  CHECK(queue.submit(cancelled, {}, {.wait = {{event, 1}}}).cancel());
  queue.submit(queued, {}, {.wait = {{event, 1}}});
  auto submitting = start_waiting([&] { queue.submit(extra); });

  // The last two are linked to the queued request only by an input, and by this idle one.
  const Request bridge = memory.request(program, 80, 48);
  std::vector<Request> unrelated{program.request({.carry = {{"y", "x"}}}), finished,
                                 memory.request(program, 0, 96)};
  for (const Device device : devices()) {
    const Request request = request_of(doubling(device), 1);
    unrelated.push_back(request);
    unrelated.back().run();  // The guard checks the first.
  }
  CHECK(needs_no_lock([&] {
    for (Request& request : unrelated) {
      request.run();
      request.reset();
    }
  }));
  // The test can tell: this run has to ask about the stale output.
  CHECK_FALSE(needs_no_lock([&] { cancelled.run(); }, Seconds(0.02)));
  event.signal(1);
  submitting.get();
}

TEST_CASE_FIXTURE(Rig, "threads that run and submit over overlapping memory never meet in it") {
  const Program program = doubling(Device::Cpu);
  const Memory memory;
  // Plain, so that ThreadSanitizer sees a missing order too. One for every 16 values.
  std::array<int, 16> writes{};
  std::array<std::atomic<int>, 16> expected{};
  const auto work = [&](unsigned seed) {
    std::minstd_rand random(seed);
    auto queue = program.queue();
    for (int round = 0; round < 100; ++round) {
      const std::size_t x = random() % 6;
      const std::size_t y = (x + 2 + random() % 3) % 6;
      Request request = memory.request(program, 16 * x, 16 * y);
      begin_runs_with(request, [&, x, y] {
        const std::array seen{writes[x], writes[x + 1], writes[y], writes[y + 1]};
        std::this_thread::yield();
        writes[y] = seen[2] + 1;
        writes[y + 1] = seen[3] + 1;
        CHECK((writes[x] == seen[0] && writes[x + 1] == seen[1]));
      });
      ++expected[y];
      ++expected[y + 1];
      if (random() % 4 == 0) {
        queue.submit(request);
      } else {
        request.run();
      }
    }
  };
  std::array threads{std::thread(work, 1), std::thread(work, 2), std::thread(work, 3)};
  for (std::thread& thread : threads) thread.join();
  for (std::size_t i = 0; i < writes.size(); ++i) CHECK(writes[i] == expected[i].load());
}

}  // namespace rig
