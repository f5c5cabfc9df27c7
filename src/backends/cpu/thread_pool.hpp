#pragma once

#include <cstdint>

// One pool of helper threads serves the whole process. Helpers spin briefly after a job and then
// sleep. A caller takes only those that are idle, and works itself, so any number of threads may
// call at once, calls may nest, and none waits for a helper to wake. A forked child starts afresh.
namespace aneext::backends::cpu {

inline constexpr int kMaxThreads = 64;

/// The processors that this process may use; on a Mac, the performance cores.
int default_thread_count();

/// Starts the helpers that jobs of `threads` threads need, so that such jobs allocate nothing.
void reserve_threads(int threads);

using TaskFunction = void (*)(const void* context, std::int64_t task, int worker);
void run_tasks(int threads, std::int64_t tasks, TaskFunction function, const void* context);

/// Calls `body(task, worker)` for each task in [0, tasks), on at most `threads` threads, and waits.
/// `worker` is below `threads`, and no two calls that run at once share it. Each worker starts on
/// its own run of consecutive tasks, then helps the others. The first exception is rethrown, and
/// tasks not yet started may be skipped.
template <class Body>
void parallel_for(int threads, std::int64_t tasks, const Body& body) {
  run_tasks(
      threads, tasks,
      [](const void* context, std::int64_t task, int worker) {
        (*static_cast<const Body*>(context))(task, worker);
      },
      &body);
}

/// Calls `body(begin, end, worker)` on pieces that cover [0, count). Every piece but the last is a
/// multiple of `grain` long: choose it so that a piece takes a few microseconds at least.
template <class Body>
void parallel_ranges(int threads, std::int64_t count, std::int64_t grain, const Body& body) {
  if (count <= 0) return;
  if (grain < 1) grain = 1;
  const std::int64_t grains = count / grain;
  const std::int64_t most = threads > 1 ? std::int64_t{4} * threads : 1;
  const std::int64_t pieces = grains < 1 ? 1 : grains < most ? grains : most;
  parallel_for(threads, pieces, [&](std::int64_t piece, int worker) {
    const std::int64_t end = piece + 1 == pieces ? count : (piece + 1) * grains / pieces * grain;
    body(piece * grains / pieces * grain, end, worker);
  });
}

/// As `parallel_ranges`, but calls `body(index, worker)` for each index in a piece.
template <class Body>
void parallel_each(int threads, std::int64_t count, std::int64_t grain, const Body& body) {
  parallel_ranges(threads, count, grain, [&](std::int64_t begin, std::int64_t end, int worker) {
    for (std::int64_t index = begin; index < end; ++index) body(index, worker);
  });
}

}  // namespace aneext::backends::cpu
