#include "backends/ane/driver/daemon_call.hpp"

#include <algorithm>
#include <chrono>
#include <future>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "core/stopwatch.hpp"

namespace aneext::backends::ane {
namespace {

/// Each start belongs to its call's thread, so it expires when the call ends.
struct AbandonedCalls {
  std::mutex mutex;
  std::vector<std::weak_ptr<const Stopwatch>> starts;
};

AbandonedCalls& abandoned_calls() {
  static auto* calls = new AbandonedCalls;
  return *calls;
}

}  // namespace

void call_daemon(std::function<void()> call, const std::function<void(double)>& while_waiting) {
  const auto start = std::make_shared<const Stopwatch>();
  std::packaged_task<void()> task(std::move(call));
  std::future<void> result = task.get_future();
  std::thread worker([start, task = std::move(task)]() mutable { task(); });
  try {
    while (result.wait_for(std::chrono::milliseconds(20)) != std::future_status::ready) {
      while_waiting(start->seconds());
    }
  } catch (...) {
    worker.detach();
    const std::lock_guard lock(abandoned_calls().mutex);
    abandoned_calls().starts.push_back(start);
    throw;
  }
  worker.join();
  result.get();
}

std::optional<double> abandoned_call_seconds() {
  AbandonedCalls& calls = abandoned_calls();
  const std::lock_guard lock(calls.mutex);
  std::erase_if(calls.starts, [](const auto& start) { return start.expired(); });
  std::optional<double> longest;
  for (const auto& held : calls.starts) {
    if (const auto start = held.lock()) longest = std::max(longest.value_or(0), start->seconds());
  }
  return longest;
}

}  // namespace aneext::backends::ane
