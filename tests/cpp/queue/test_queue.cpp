#include <algorithm>
#include <atomic>
#include <future>
#include <memory>
#include <optional>
#include <stdexcept>

#include "rig.hpp"

namespace rig {

TEST_CASE_FIXTURE(Rig, "127 requests are in flight at once, and the 128th waits" * needs_double()) {
  set_engine_depth("127");
  for (const bool fp32_ports : {false, true}) {
    const Program program = doubling(Device::Ane, fp32_ports);
    auto requests = numbered_requests(program, 128);
    auto queue = program.queue();
    auto other = program.queue();
    DOUBLE(hold)(0);
    for (std::size_t i = 0; i < 127; ++i) queue.submit(requests[i]);
    CHECK(double_reaches("in_flight", 127));
    CHECK(queue.in_flight() == 127);
    CHECK_THROWS_AS(queue.submit(requests[127], {}, {.timeout = Seconds(0.01)}), aneext::QueueFull);
    CHECK_THROWS_AS(other.submit(requests[127], {}, {.timeout = Seconds(0)}), aneext::QueueFull);

    std::thread last([&] { other.submit(requests[127]); });
    DOUBLE(release)(1, 1);
    last.join();
    CHECK(double_reaches("in_flight", 127));
    DOUBLE(release)(-1, 0);
    queue.drain();
    other.drain();
    for (std::size_t i = 0; i < 128; ++i) CHECK(read(requests[i].output("y")) == 2 * i);
    CHECK(DOUBLE(count)("peak_in_flight") == 127);
  }
}

TEST_CASE_FIXTURE(Rig, "the engine has 8 requests of all a program's queues" * needs_double()) {
  for (const bool fp32_ports : {false, true}) {
    const Program program = doubling(Device::Ane, fp32_ports);
    auto requests = numbered_requests(program, 127);
    std::array queues{program.queue(), program.queue(), program.queue()};
    const auto before = DOUBLE(count)("evaluations");
    DOUBLE(hold)(0);
    for (std::size_t i = 0; i < 127; ++i)
      queues[i % 3].submit(requests[i], {}, {.timeout = Seconds(0)});
    for (int ended = 0; ended < 20; ++ended) {
      CHECK(double_reaches("evaluations", before + 8 + ended));
      CHECK(double_reaches("in_flight", 8));
      DOUBLE(release)(1, ended % 2);
    }
    DOUBLE(release)(-1, 0);
    for (aneext::Queue& queue : queues) queue.drain();
    for (std::size_t i = 0; i < 127; ++i) CHECK(read(requests[i].output("y")) == 2 * i);
    // The double counts a finished request until its handler has returned.
    CHECK(DOUBLE(count)("peak_in_flight") <= 8 + 1);
  }
}

TEST_CASE_FIXTURE(Rig,
                  "cancelling from many threads loses no turn on the engine" * needs_double()) {
  set_engine_depth("2");
  const Program program = doubling(Device::Ane);
  const auto work = [&] {
    auto requests = numbered_requests(program, 6);
    auto queue = program.queue();
    for (std::size_t round = 0; round < 60; ++round) {
      std::vector<aneext::Ticket> tickets;
      tickets.reserve(requests.size());
      for (Request& request : requests) tickets.push_back(queue.submit(request));
      for (std::size_t i = round % 2; i < tickets.size(); i += 2) tickets[i].cancel();
      for (const aneext::Ticket& ticket : tickets) {
        const Status status = ticket.wait();
        CHECK((status.ok() || status.cancelled()));
      }
    }
  };
  std::array threads{std::thread(work), std::thread(work), std::thread(work)};
  for (std::thread& thread : threads) thread.join();
  CHECK(DOUBLE(count)("peak_in_flight") <= 2 + 1);

  auto requests = numbered_requests(program, 3);
  auto queue = program.queue();
  DOUBLE(hold)(0);
  for (Request& request : requests) queue.submit(request);
  CHECK(double_reaches("in_flight", 2));
  DOUBLE(release)(-1, 0);
}

TEST_CASE_FIXTURE(Rig, "a fault settles its request once, and frees its slot" * needs_double()) {
  const std::pair<const char*, bool> faults[] = {
      {"early", true},        {"late", true},
      {"out_of_order", true}, {"cancelled", true},
      {"no_resources", true}, {"missing", false},
      {"stalled", false},     {"handler_and_failed_submit", false},
      {"failed", false},      {"refused", false},
      {"exception", false}};
  const Program program = doubling(Device::Ane);
  for (const auto& entry : faults) {
    const std::string fault = entry.first;
    CAPTURE(fault);
    auto requests = numbered_requests(program, 6);
    std::array<int, 6> calls{};
    int failures = 0;
    auto queue = program.queue({.depth = 3});
    const auto faults_before = DOUBLE(count)("faults");
    REQUIRE(DOUBLE(inject)(entry.first, 2, 0, 0) >= 0);
    for (std::size_t i = 0; i < requests.size(); ++i) {
      queue.submit(requests[i], [&, i](const Status& status) {
        ++calls[i];
        failures += !status.ok();
        if (status.ok()) CHECK(read(requests[i].output("y")) == 2 * i);
      });
    }
    queue.drain();
    CHECK(calls == std::array{1, 1, 1, 1, 1, 1});
    CHECK(failures == (entry.second ? 0 : 2));
    CHECK(DOUBLE(count)("faults") == faults_before + 2);
    CHECK(queue.in_flight() == 0);
  }
}

TEST_CASE_FIXTURE(Rig,
                  "an overdue request keeps its slot until the engine lets go" * needs_double()) {
  const Program program = doubling(Device::Ane);
  auto requests = numbered_requests(program, 2);
  auto queue = program.queue({.depth = 1, .deadline = Seconds(0.5)});
  std::atomic<int> calls = 0;
  DOUBLE(inject)("stuck", 1, 0, 0);
  const Status status = queue.submit(requests[0], [&](const Status&) { ++calls; }).wait();
  CHECK(status.message().find("deadline") != std::string::npos);
  CHECK(queue.in_flight() == 1);
  CHECK_THROWS_AS(requests[0].run(), aneext::InputError);
  CHECK_THROWS_AS(queue.submit(requests[1]), aneext::DeviceError);

  DOUBLE(let_go)();
  CHECK(eventually([&] { return queue.in_flight() == 0; }));
  CHECK(queue.submit(requests[0]).wait().ok());
  queue.close();
  CHECK(calls == 1);
}

TEST_CASE_FIXTURE(Rig, "closing never unloads a program in flight" * needs_double()) {
  const auto programs = DOUBLE(count)("programs");
  {
    const Program program = doubling(Device::Ane);
    Request request = program.request();
    DOUBLE(inject)("stuck", 1, 0, 0);
    auto queue = program.queue({.deadline = Seconds(0.5)});
    queue.submit(request);
    program.close();
  }
  CHECK(DOUBLE(count)("programs") == programs + 1);
  DOUBLE(let_go)();
  CHECK(double_reaches("programs", programs));
}

TEST_CASE_FIXTURE(Rig, "a ticket waits, and cancels what has not started") {
  for (const Device device : devices()) {
    const Program program = doubling(device);
    auto requests = numbered_requests(program, 2);
    auto queue = program.queue();
    const aneext::Event gate;
    const aneext::Event done;
    int cancellations = 0;
    const auto count = [&](const Status& status) { cancellations += status.cancelled(); };
    const auto first =
        queue.submit(requests[0], count, {.wait = {{gate, 1}}, .signal = {{done, 1}}});
    const auto second = queue.submit(requests[1], count, {.wait = {{gate, 1}}});
    CHECK_FALSE(second.wait_for(Seconds(0.005)));
    CHECK(first.cancel());
    CHECK(first.cancel());
    CHECK(done.value() == 1);
    CHECK_THROWS_AS(first.wait().throw_if_failed(), aneext::Error);
    gate.signal(1);
    CHECK(second.wait().ok());
    CHECK(second.done());
    CHECK_FALSE(second.cancel());
    queue.drain();
    CHECK(cancellations == 1);
  }
}

TEST_CASE_FIXTURE(Rig, "a callback may throw, submit and close, but not wait") {
  for (const Device device : devices()) {
    const Program program = doubling(device);
    auto requests = numbered_requests(program, 3);
    auto queue = program.queue({.depth = 1});
    const aneext::Event gate;
    std::promise<aneext::Ticket> submitted;
    queue.submit(requests[0], [&](const Status&) {
      const auto ticket = queue.submit(requests[1], {}, {.wait = {{gate, 1}}});
      CHECK_THROWS_AS(queue.submit(requests[2]), aneext::QueueFull);
      CHECK_THROWS_AS(ticket.wait(), aneext::Error);
      CHECK_THROWS_AS(gate.wait(1), aneext::Error);
      CHECK_THROWS_AS(queue.drain(), aneext::Error);
      queue.close();
      submitted.set_value(ticket);
      throw std::runtime_error("on purpose, in a test");
    });
    const auto ticket = submitted.get_future().get();
    CHECK_THROWS_WITH(queue.submit(requests[2]), "the queue is closed");
    gate.signal(1);
    CHECK(ticket.wait().ok());
    CHECK(read(requests[1].output("y")) == 2);
  }
}

TEST_CASE_FIXTURE(Rig, "the last handles may drop on the delivery thread") {
  for (const Device device : devices()) {
    const aneext::Event gate;
    std::optional<aneext::Tensor> output;
    std::optional<aneext::Ticket> ticket;
    const auto gone = std::make_shared<std::promise<void>>();
    {
      const Program program = doubling(device);
      Request request = request_of(program, 21);
      output = request.output("y");
      const std::shared_ptr<aneext::Queue> queue(new aneext::Queue(program.queue()),
                                                 [gone](aneext::Queue* last) {
                                                   delete last;
                                                   gone->set_value();
                                                 });
      ticket = queue->submit(request, [queue](const Status&) {}, {.wait = {{gate, 1}}});
    }
    gate.signal(1);
    gone->get_future().wait();
    CHECK(ticket->wait().ok());
    CHECK(read(*output) == 42);
    if (aneext_double::is_requested()) CHECK(double_reaches("programs", 0));
  }
}

TEST_CASE_FIXTURE(Rig, "threads that run, submit, cancel and close at once lose nothing") {
  for (const Device device : devices()) {
    const Program program = doubling(device);
    std::atomic<int> accepted = 0;
    std::atomic<int> delivered = 0;
    std::atomic<int> wrong = 0;
    const auto work = [&](int x) {
      Request producer = request_of(program, x);
      Request consumer = program.request({.bind = {{"x", producer.output("y")}}});
      auto queue = program.queue();
      const aneext::Event event;
      const auto count = [&](const Status&) { ++delivered; };
      try {
        for (std::uint64_t step = 1;; ++step) {
          const auto ticket = queue.submit(producer, count, {.signal = {{event, step}}});
          ++accepted;
          if (step % 3 == 0 && ticket.cancel()) continue;
          consumer.run();
          wrong += read(consumer.output("y")) != 4 * x || event.value() != step;
        }
      } catch (const aneext::Error& error) {
        CHECK(std::string(error.what()) == "the program is closed");
      }
    };
    std::vector<std::thread> threads;
    for (int x = 1; x <= 3; ++x) {
      threads.emplace_back([&, x] {
        try {
          work(x);
        } catch (const aneext::Error& error) {
          CHECK(std::string(error.what()).find("closed") != std::string::npos);
        }
      });
    }
    CHECK(eventually([&] { return accepted >= 600; }));
    program.close();
    for (std::thread& thread : threads) thread.join();
    CHECK(delivered == accepted);
    CHECK(wrong == 0);
  }
}

TEST_CASE_FIXTURE(Rig, "a thread that plays the GPU is ordered by fences alone" * needs_double()) {
  constexpr std::uint64_t kFrames = 20;
  constexpr std::uint16_t kOne = 0x3c00;  // In fp16; doubling adds one to the exponent.
  constexpr std::uint16_t kTwice = 0x0400;
  const Program program = doubling(Device::Ane);
  void* const in = DOUBLE(surface_create)(1 << 14);
  void* const out = DOUBLE(surface_create)(1 << 14);
  void* const fence = DOUBLE(event_create)();
  std::uint64_t right = 0;
  std::thread gpu([&] {
    for (std::uint64_t frame = 0; frame < kFrames; ++frame) {
      const auto value = static_cast<std::uint16_t>(kOne + 16 * frame);
      std::fill_n(static_cast<std::uint16_t*>(DOUBLE(surface_address)(in)), 32, value);
      DOUBLE(event_signal)(fence, 2 * frame + 1);
      if (!eventually([&] { return DOUBLE(event_value)(fence) >= 2 * frame + 2; })) return;
      right += static_cast<std::uint16_t*>(DOUBLE(surface_address)(out))[31] == value + kTwice;
    }
  });
  {
    const auto event = aneext::Event::from_metal(fence);
    const aneext::RequestOptions shared{
        .bind = {{"x", aneext::Tensor::from_surface(in, program.inputs()[0])},
                 {"y", aneext::Tensor::from_surface(out, program.outputs()[0])}}};
    auto queue = program.queue();
    for (std::uint64_t frame = 0; frame < kFrames; ++frame) {
      Request request = program.request(shared);
      queue.submit(request, {},
                   {.wait = {{event, 2 * frame + 1}}, .signal = {{event, 2 * frame + 2}}});
    }
  }
  gpu.join();
  CHECK(right == kFrames);
  DOUBLE(surface_release)(in);
  DOUBLE(surface_release)(out);
  DOUBLE(event_release)(fence);
}

}  // namespace rig
