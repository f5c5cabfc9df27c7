// Prints what the machine can do on some threads: fp32 GFLOP/s, then GB/s read from memory.
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

namespace {

#if defined(__AVX__)
constexpr int kLanes = 8;
constexpr int kChains = 12;
#else
constexpr int kLanes = 4;
constexpr int kChains = 24;
#endif
using Vec = float __attribute__((vector_size(4 * kLanes)));

constexpr int kSteps = 5'000'000;
constexpr std::size_t kBytes = std::size_t{512} << 20;
constexpr std::size_t kHugePage = std::size_t{2} << 20;
constexpr int kStreams = 4;

volatile float sink;

void multiply_add() {
  const Vec factor = Vec{} + sink + 0.5F;
  Vec sums[kChains];
  for (Vec& sum : sums) sum = Vec{} + sink;
  for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 24
    for (Vec& sum : sums) sum = sum * factor + factor;
  }
#pragma GCC unroll 24
  for (const Vec& sum : sums) sink = sum[0] > 1e30F ? sum[kLanes - 1] : 0;
}

void read_memory(const Vec* from, std::size_t count) {
  Vec sums[kStreams] = {};
  const std::size_t length = count / kStreams - 24;  // Keeps the streams in different cache sets.
  for (std::size_t i = 0; i < length; ++i) {
#pragma GCC unroll 4
    for (int stream = 0; stream < kStreams; ++stream) sums[stream] += from[stream * length + i];
  }
  for (int lane = 0; lane < kLanes * kStreams; ++lane) sink = sums[lane / kLanes][lane % kLanes];
}

template <class Work>
double least_seconds(int threads, Work work) {
  double least = 1e9;
  for (int round = 0; round < 10; ++round) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::thread> others;
    for (int i = 1; i < threads; ++i) others.emplace_back(work, i);
    work(0);
    for (std::thread& other : others) other.join();
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    least = std::min(least, taken.count());
  }
  return least;
}

}  // namespace

int main(int argc, char** argv) {
  const int threads = argc > 1 ? std::max(1, std::atoi(argv[1])) : 1;
  const double arithmetic = least_seconds(threads, [](int) { multiply_add(); });
  auto* const memory = static_cast<Vec*>(std::aligned_alloc(kHugePage, kBytes));
  if (memory == nullptr) return 1;
#if defined(MADV_HUGEPAGE)
  madvise(memory, kBytes, MADV_HUGEPAGE);
#endif
  std::fill_n(memory, kBytes / sizeof(Vec), Vec{} + sink);
  const std::size_t share = kBytes / sizeof(Vec) / threads;
  const double reading =
      least_seconds(threads, [&](int i) { read_memory(memory + i * share, share); });
  std::printf("%f %f\n", 2e-9 * kLanes * kChains * kSteps * threads / arithmetic,
              1e-9 * kBytes / reading);
  std::free(memory);
}
