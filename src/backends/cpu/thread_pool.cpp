#include "backends/cpu/thread_pool.hpp"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>

#if defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__linux__)
#include <sched.h>
#endif

#include "core/host.hpp"

namespace aneext::backends::cpu {
namespace {

/// Long enough to bridge the serial ops between two parallel ones.
constexpr std::chrono::microseconds kHelperSpinTime{500};
constexpr int kSpinsBeforeYield = 512;

template <class Ready>
bool spin_briefly(const Ready& ready) {
  for (int spin = 0; spin < kSpinsBeforeYield; ++spin) {
    if (ready()) return true;
    relax_processor();
  }
  std::this_thread::yield();
  return false;
}

class PoolJob {
 public:
  PoolJob(int threads, std::int64_t tasks, TaskFunction function, const void* context)
      : threads_(threads), function_(function), context_(context) {
    for (int i = 0; i < threads; ++i) {
      shares_[i].next = tasks * i / threads;
      shares_[i].end = tasks * (i + 1) / threads;
    }
  }

  void work(int worker) noexcept {
    try {
      for (int i = 0; i < threads_; ++i) drain(shares_[(worker + i) % threads_], worker);
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  int join() { return joined_.fetch_add(1, std::memory_order_relaxed) + 1; }

  /// A helper's last touch of the job.
  void leave() { left_.fetch_add(1, std::memory_order_release); }

  void finish(int helpers) {
    while (!spin_briefly([&] { return left_.load(std::memory_order_acquire) == helpers; })) {
    }
    if (error_) std::rethrow_exception(error_);
  }

 private:
  // Plain integers, so that the shares of absent threads cost no initialisation.
  struct alignas(64) Share {
    std::int64_t next;
    std::int64_t end;
  };

  void drain(Share& share, int worker) {
    while (__atomic_load_n(&share.next, __ATOMIC_RELAXED) < share.end) {
      const std::int64_t task = __atomic_fetch_add(&share.next, 1, __ATOMIC_RELAXED);
      if (task >= share.end || failed_.load(std::memory_order_relaxed)) return;
      function_(context_, task, worker);
    }
  }

  int threads_;
  TaskFunction function_;
  const void* context_;
  std::atomic<int> joined_{0};
  std::atomic<int> left_{0};
  std::atomic<bool> failed_{false};
  std::exception_ptr error_;
  Share shares_[kMaxThreads];
};

class alignas(64) PoolHelper {
 public:
  /// False if the helper is busy.
  bool offer(PoolJob* job) {
    void* idle = nullptr;
    if (!slot_.compare_exchange_strong(idle, job)) return false;
    if (asleep_.load()) {
      {
        const std::lock_guard lock(mutex_);
      }
      wake_.notify_one();
    }
    return true;
  }

  /// False if the helper has taken the job.
  bool withdraw(PoolJob* job) {
    void* offered = job;
    return slot_.load() == job && slot_.compare_exchange_strong(offered, nullptr);
  }

  [[noreturn]] void serve() {
    for (;;) {
      await_offer();
      void* offered = slot_.load();
      if (offered == nullptr || !slot_.compare_exchange_strong(offered, this)) continue;
      auto* job = static_cast<PoolJob*>(offered);
      job->work(job->join());
      slot_.store(nullptr, std::memory_order_release);
      job->leave();
    }
  }

 private:
  void await_offer() {
    const auto offered = [this] { return slot_.load() != nullptr; };
    for (;;) {
      if (spin_briefly(offered)) return;
      const auto deadline = std::chrono::steady_clock::now() + kHelperSpinTime;
      while (std::chrono::steady_clock::now() < deadline) {
        if (spin_briefly(offered)) return;
      }
      // Any wake-up starts another spin: the offer may be withdrawn by now, but more will follow.
      std::unique_lock lock(mutex_);
      asleep_.store(true);
      if (!offered()) wake_.wait(lock);
      asleep_.store(false);
    }
  }

  std::atomic<void*> slot_{nullptr};  ///< Null when idle, a job on offer, or `this` when busy.
  std::atomic<bool> asleep_{false};
  std::mutex mutex_;
  std::condition_variable wake_;
};

/// Never destroyed, since its threads outlive static destructors.
class HelperPool {
 public:
  static HelperPool& instance() {
    HelperPool* pool = current_.load(std::memory_order_acquire);
    if (pool != nullptr) return *pool;
    pthread_atfork(nullptr, nullptr, [] { current_.store(nullptr); });
    auto* fresh = new HelperPool;
    if (current_.compare_exchange_strong(pool, fresh)) return *fresh;
    delete fresh;
    return *pool;
  }

  void grow(int helpers) {
    if (wanted_.load(std::memory_order_acquire) >= helpers) return;
    const std::lock_guard lock(growing_);
    try {
      for (int i = size_.load(); i < helpers; ++i) {
        std::thread([helper = &helpers_[i]] { helper->serve(); }).detach();
        size_.store(i + 1);
      }
    } catch (const std::system_error&) {
      // The system allows no more threads. Callers do the work themselves.
    }
    wanted_.store(std::max(wanted_.load(), helpers));
  }

  void run(PoolJob& job, int helpers) {
    grow(helpers);
    const int size = size_.load(std::memory_order_acquire);
    int asked = 0;
    int engaged = 0;
    for (; asked < size && engaged < helpers; ++asked) engaged += helpers_[asked].offer(&job);
    job.work(0);
    for (int i = 0; i < asked; ++i) engaged -= helpers_[i].withdraw(&job);
    job.finish(engaged);
  }

 private:
  static inline std::atomic<HelperPool*> current_{nullptr};
  std::mutex growing_;
  std::atomic<int> wanted_{0};
  std::atomic<int> size_{0};
  PoolHelper helpers_[kMaxThreads - 1];
};

int usable_processors() {
  int count = static_cast<int>(std::thread::hardware_concurrency());
#if defined(__APPLE__)
  int cores = 0;
  std::size_t size = sizeof cores;
  if (sysctlbyname("hw.perflevel0.physicalcpu", &cores, &size, nullptr, 0) == 0) count = cores;
#elif defined(__linux__)
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) count = CPU_COUNT(&allowed);
  // Threads beyond a container's quota would only be throttled.
  if (std::FILE* file = std::fopen("/sys/fs/cgroup/cpu.max", "re")) {
    long quota = 0;
    long period = 0;
    if (std::fscanf(file, "%ld %ld", &quota, &period) == 2 && period > 0) {
      count = static_cast<int>(std::min<long>(count, (quota + period - 1) / period));
    }
    std::fclose(file);
  }
#endif
  return count;
}

}  // namespace

int default_thread_count() { return std::clamp(usable_processors(), 1, kMaxThreads); }

void reserve_threads(int threads) {
  if (threads > 1) HelperPool::instance().grow(std::min(threads, kMaxThreads) - 1);
}

void run_tasks(int threads, std::int64_t tasks, TaskFunction function, const void* context) {
  threads = static_cast<int>(std::min<std::int64_t>({threads, tasks, kMaxThreads}));
  if (threads <= 1) {
    for (std::int64_t task = 0; task < tasks; ++task) function(context, task, 0);
    return;
  }
  PoolJob job(threads, tasks, function, context);
  HelperPool::instance().run(job, threads - 1);
}

}  // namespace aneext::backends::cpu
