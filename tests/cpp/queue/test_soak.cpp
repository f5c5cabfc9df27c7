#if defined(__GLIBC__)
#include <malloc.h>
#endif

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>

#include "rig.hpp"

namespace rig {
namespace {

constexpr int kSoakThreads = 4;
constexpr std::size_t kRequestsPerThread = 48;  // Together, more than there are slots.

constexpr const char* kSoakFaults[] = {
    "early",     "late",         "out_of_order", "missing", "handler_and_failed_submit",
    "cancelled", "no_resources", "stalled",      "failed",  "refused"};

std::int64_t soak_size() {
  const char* text = std::getenv("ANEEXT_SOAK_REQUESTS");
  return text != nullptr ? std::strtoll(text, nullptr, 10) : 1'000'000;
}

/// 0 under a sanitizer, which has a heap of its own.
std::int64_t heap_in_use() {
#if defined(__GLIBC__)
  const auto heap = mallinfo2();
  return static_cast<std::int64_t>(heap.uordblks + heap.hblkhd);
#else
  return 0;
#endif
}

// y = 2 x by way of 4 x, which overflows fp16 from x = 16,384.
Program overflowing() {
  return aneext::compile(
      R"(program(1.3) {
    func main<ios18>(tensor<fp16, [1, 1, 1, 32]> x) {
      tensor<fp16, [1, 1, 1, 32]> twice = add(x = x, y = x);
      tensor<fp16, [1, 1, 1, 32]> large = add(x = twice, y = twice);
      tensor<fp16, [1, 1, 1, 32]> y = sub(x = large, y = twice);
    } -> (y);
  })",
      {.device = Device::Ane, .allow_cpu = true, .verify = false, .threads = 1, .cache = false});
}

// One request in a hundred overflows. Half of those have a NaN too, which the engine reads as
// infinity, so that no new plan puts an end to them.
constexpr int kTooLarge = 20480;
bool overflows(std::int64_t number) { return number % 100 == 50; }
bool has_nan(std::int64_t number) { return number % 200 == 50; }

class Soak {
 public:
  explicit Soak(std::int64_t size) : calls_(static_cast<std::size_t>(size)) {}

  /// Submits the requests numbered up to `end`, from four threads to two queues.
  void run_until(std::int64_t end) {
    std::vector<std::thread> threads;
    threads.reserve(kSoakThreads);
    for (std::size_t i = 0; i < kSoakThreads; ++i) {
      threads.emplace_back([this, i, end] { submit_until(queues_[i % 2], end); });
    }
    for (std::thread& thread : threads) thread.join();
    next_ = end;
    for (aneext::Queue& queue : queues_) queue.drain();
  }

  /// Waits for the plan that the first overflow called for.
  void settle() const {
    const Request request = request_of(program_, kTooLarge);
    const auto warms_up = [&] {
      try {
        program_.warm_up({{"x", request.input("x")}});
      } catch (const aneext::DeviceError&) {
        return false;  // One of the faults.
      }
      return true;
    };
    REQUIRE(eventually(warms_up));
  }

  /// Opening a queue is what makes a program read the setting.
  void change_engine_depth(const char* depth) const {
    set_engine_depth(depth);
    program_.queue().close();
  }

  void check() const {
    std::int64_t lost = 0;
    std::int64_t doubled = 0;
    for (const auto& calls : calls_) {
      lost += calls == 0;
      doubled += calls > 1;
    }
    CHECK(lost == 0);
    CHECK(doubled == 0);
    CHECK(wrong_ == 0);
    CHECK(failed_ > 0);
    CHECK(program_.stats().runs == calls_.size());
    CHECK(program_.stats().failures == failed_);
    CHECK(program_.stats().cpu_runs > calls_.size() / 250);
    CHECK(program_.stats().cpu_runs <= calls_.size() / 100);
    CHECK(program_.device() == Device::Ane);
    for (const aneext::Queue& queue : queues_) CHECK(queue.in_flight() == 0);
  }

 private:
  struct Turn {
    Request request;
    std::array<float, 32> x = {};
    std::optional<aneext::Ticket> ticket = {};
  };

  void submit_until(aneext::Queue& queue, std::int64_t end) {
    std::vector<Turn> turns;
    turns.reserve(kRequestsPerThread);
    for (std::size_t i = 0; i < kRequestsPerThread; ++i) turns.push_back({program_.request()});
    for (std::size_t i = 0;; ++i) {
      const std::int64_t number = next_++;
      if (number >= end) break;
      Turn& turn = turns[i % turns.size()];
      collect(turn);
      turn.x.fill(static_cast<float>(overflows(number) ? kTooLarge : number % 1021));
      if (has_nan(number)) turn.x[7] = std::numeric_limits<float>::quiet_NaN();
      turn.request.input("x").copy_from(std::span(turn.x));
      turn.ticket = queue.submit(turn.request, [this, number](const Status&) {
        ++calls_[static_cast<std::size_t>(number)];
      });
    }
    for (Turn& turn : turns) collect(turn);
  }

  void collect(const Turn& turn) {
    if (!turn.ticket) return;
    if (!turn.ticket->wait().ok()) {
      ++failed_;
      return;
    }
    std::array<float, 32> y;
    turn.request.output("y").copy_to(std::span(y));
    const auto is_right = [](float from, float to) {
      return std::isnan(from) ? std::isnan(to) : to == 2 * from;
    };
    if (!std::ranges::equal(turn.x, y, is_right)) ++wrong_;
  }

  std::vector<std::atomic<std::uint8_t>> calls_;
  std::atomic<std::int64_t> next_ = 0;
  std::atomic<std::uint64_t> failed_ = 0;
  std::atomic<std::uint64_t> wrong_ = 0;
  const Program program_ = overflowing();
  std::array<aneext::Queue, 2> queues_{program_.queue(), program_.queue()};
};

}  // namespace

TEST_CASE_FIXTURE(Rig, "a soak with 1% faults and 1% overflows loses nothing, and leaks nothing" *
                           needs_double()) {
  const std::int64_t size = soak_size();
  // The peak is of all programs, and a new plan's probes run beside the old one's requests.
  set_engine_depth("120");
  Soak soak(size);
  DOUBLE(set)("late_seconds", 0.0002);
  std::uint64_t seed = 0;
  for (const char* fault : kSoakFaults) {
    REQUIRE(DOUBLE(inject)(fault, 0, 0.01 / std::size(kSoakFaults), ++seed) >= 0);
  }
  const auto faults_before = DOUBLE(count)("faults");

  soak.run_until(size / 20);
  soak.settle();
  soak.change_engine_depth("127");
  soak.run_until(size / 10);
  const auto heap = heap_in_use();
  const auto objects = DOUBLE(count)("objects");
  const auto surfaces = DOUBLE(count)("surfaces");
  soak.run_until(size / 2);
  soak.change_engine_depth("8");
  soak.run_until(size);
  const auto growth = heap_in_use() - heap;

  soak.check();
  const auto faults = DOUBLE(count)("faults") - faults_before;
  MESSAGE(size, " requests, ", faults, " faults; the heap grew by ", growth, " bytes");
  CHECK(faults > size / 200);
  CHECK(DOUBLE(count)("peak_in_flight") <= 127);
  // The smallest allocation, leaked by each failure of a million requests, would be 160 KB.
  CHECK(growth < 128 << 10);
  CHECK(eventually([&] { return DOUBLE(count)("objects") <= objects; }));
  CHECK(DOUBLE(count)("surfaces") <= surfaces);
}

}  // namespace rig
