#pragma once

#include <atomic>
#include <functional>
#include <memory>

namespace aneext::runtime {

/// Starts a detached thread with a large stack. Throws `Error` if the system has none to give.
void start_thread(std::function<void()> body);

/// Long work on a thread of its own, which runs none of the user's code. Dropping this asks it to
/// stop, through `throw_if_stopped`. So does the end of the process, which then waits for it.
class BackgroundTask {
 public:
  /// `work` must not throw.
  explicit BackgroundTask(std::function<void()> work);
  BackgroundTask(const BackgroundTask&) = delete;
  BackgroundTask& operator=(const BackgroundTask&) = delete;
  ~BackgroundTask() { state_->stop.store(true); }

  /// False too in a forked child, where the thread does not exist.
  bool is_running() const;

  struct State {
    std::atomic<bool> stop = false;
    std::atomic<bool> has_ended = false;
    long process = 0;
  };

 private:
  std::shared_ptr<State> state_;
};

}  // namespace aneext::runtime
