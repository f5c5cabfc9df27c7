#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

#include "backends/ane/driver/failures.hpp"

namespace aneext::backends::ane {
namespace {

class RetryThread {
 public:
  RetryThread() {
    std::thread([this] { serve(); }).detach();
  }

  void add(std::function<void()> task) {
    const std::lock_guard lock(mutex_);
    tasks_.push_back({std::chrono::steady_clock::now() + kRetryPause, std::move(task)});
    added_.notify_one();
  }

 private:
  struct Task {
    std::chrono::steady_clock::time_point due;
    std::function<void()> run;
  };

  Task take() {
    std::unique_lock lock(mutex_);
    added_.wait(lock, [this] { return !tasks_.empty(); });
    Task task = std::move(tasks_.front());
    tasks_.pop_front();
    return task;
  }

  [[noreturn]] void serve() {
    while (true) {
      const Task task = take();
      std::this_thread::sleep_until(task.due);
      task.run();
    }
  }

  std::mutex mutex_;
  std::condition_variable added_;
  std::deque<Task> tasks_;
};

}  // namespace

void run_after_pause(std::function<void()> task) {
  static auto* thread = new RetryThread;
  thread->add(std::move(task));
}

}  // namespace aneext::backends::ane
