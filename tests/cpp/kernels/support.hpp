#pragma once

#include <doctest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

#include "backends/cpu/fused_ops.hpp"
#include "backends/cpu/isa.hpp"
#include "core/half.hpp"

namespace aneext::backends::cpu::testing {

using Index = std::int64_t;

inline std::vector<Isa> every_isa() {
  if (best_isa() == Isa::Portable) return {Isa::Portable};
  return {Isa::Portable, best_isa()};
}

/// The same numbers on every platform.
class Random {
 public:
  Index between(Index low, Index high) {
    return low + static_cast<Index>(next() % (high - low + 1));
  }
  bool flip() { return between(0, 1) == 1; }

  /// Between -1 and 1, and exact in fp16.
  float number() { return static_cast<float>(between(-1024, 1024)) / 1024; }

 private:
  std::uint64_t next() {
    state_ = state_ * 6364136223846793005U + 1442695040888963407U;
    return state_ >> 33;
  }

  std::uint64_t state_ = 1;
};

/// An array that ends at an inaccessible page and follows guard bytes. It starts as NaNs.
template <class T = float>
class Guarded {
 public:
  explicit Guarded(Index count) : count_(count) {
    const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
    const std::size_t open = (count * sizeof(T) + kGuard + page - 1) / page * page;
    size_ = open + page;
    base_ = static_cast<unsigned char*>(
        mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0));
    std::memset(base_, 0xff, open);
    REQUIRE(mprotect(base_ + open, page, PROT_NONE) == 0);
    data_ = reinterpret_cast<T*>(base_ + open) - count;
  }
  Guarded(Index count, Random& random) : Guarded(count) {
    std::generate_n(data_, count, [&] { return random.number(); });
  }
  Guarded(const Guarded&) = delete;
  Guarded& operator=(const Guarded&) = delete;
  ~Guarded() {
    const auto* const start = reinterpret_cast<unsigned char*>(data_);
    CHECK(std::all_of(start - kGuard, start, [](unsigned char byte) { return byte == 0xff; }));
    munmap(base_, size_);
  }

  T* data() const { return data_; }
  Index size() const { return count_; }
  T& operator[](Index i) const { return data_[i]; }

 private:
  static constexpr std::size_t kGuard = 256;

  Index count_;
  std::size_t size_;
  unsigned char* base_;
  T* data_;
};

/// Random numbers, in both precisions.
struct Numbers {
  Numbers(Index count, Random& random) : floats(count, random), halves(count) {
    std::transform(floats.data(), floats.data() + count, halves.data(), float_to_half);
  }
  const void* data(bool half) const {
    return half ? static_cast<const void*>(halves.data()) : floats.data();
  }

  Guarded<float> floats;
  Guarded<std::uint16_t> halves;
};

inline Activation any_activation(Random& random) {
  constexpr Activation kChoices[] = {Activation::None, Activation::Relu, Activation::Relu6,
                                     Activation::Tanh};
  return kChoices[random.between(0, 3)];
}

inline double activated(Activation activation, double x) {
  if (activation == Activation::Relu) return std::max(x, 0.0);
  if (activation == Activation::Relu6) return std::clamp(x, 0.0, 6.0);
  return activation == Activation::Tanh ? std::tanh(x) : x;
}

/// Where NaN is expected, as in the gaps of a strided result, NaN must be found.
inline void check_close(const Guarded<>& actual, const std::vector<double>& expected,
                        double tolerance) {
  REQUIRE(actual.size() == std::ssize(expected));
  for (Index i = 0; i < actual.size(); ++i) {
    if (actual[i] == expected[i] || std::abs(actual[i] - expected[i]) <= tolerance) continue;
    if (std::isnan(actual[i]) && std::isnan(expected[i])) continue;
    FAIL("element ", i, " is ", actual[i], ", not ", expected[i]);
  }
}

}  // namespace aneext::backends::cpu::testing
