#include "runtime/background.hpp"

#include <pthread.h>
#include <unistd.h>

#include <chrono>
#include <cstddef>
#include <cstdlib>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "core/host.hpp"
#include "core/text.hpp"
#include "runtime/locks.hpp"

namespace aneext::runtime {
namespace {

// macOS gives a thread 512 KiB, which is too little for an interpreter's callbacks.
constexpr std::size_t kThreadStackBytes = std::size_t{16} << 20;

using TaskStates = std::vector<std::shared_ptr<BackgroundTask::State>>;

bool is_at_work(const std::shared_ptr<BackgroundTask::State>& state) {
  return !state->has_ended.load() && state->process == getpid();
}

/// Guarded by `BriefLock`.
TaskStates& started_tasks() {
  static auto* const states = new TaskStates;
  return *states;
}

// A task uses tables that are about to be destroyed.
void stop_tasks_at_exit() {
  TaskStates states;
  {
    const BriefLock lock;
    states = started_tasks();
  }
  for (const auto& state : states) state->stop.store(true);
  for (const auto& state : states) {
    while (is_at_work(state)) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace

void start_thread(std::function<void()> body) {
  using Body = std::function<void()>;
  auto owned = std::make_unique<Body>(std::move(body));
  const auto enter = [](void* argument) -> void* {
    (*std::unique_ptr<Body>(static_cast<Body*>(argument)))();
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  pthread_attr_setstacksize(&attributes, kThreadStackBytes);
  pthread_t thread;
  Body* const argument = owned.release();
  const int code = pthread_create(&thread, &attributes, enter, argument);
  pthread_attr_destroy(&attributes);
  if (code != 0) {
    owned.reset(argument);
    fail<Error>("cannot start a thread: ", std::generic_category().message(code));
  }
}

BackgroundTask::BackgroundTask(std::function<void()> work) : state_(std::make_shared<State>()) {
  // Handlers run before the tables that were built earlier go, so each task adds its own.
  std::atexit(stop_tasks_at_exit);
  state_->process = getpid();
  start_thread([state = state_, work = std::move(work)]() mutable {
    stop_flag = &state->stop;
    std::exchange(work, nullptr)();
    state->has_ended.store(true);
  });
  const BriefLock lock;
  std::erase_if(started_tasks(), std::not_fn(is_at_work));
  started_tasks().push_back(state_);
}

bool BackgroundTask::is_running() const { return is_at_work(state_); }

}  // namespace aneext::runtime
