#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <memory>
#include <numbers>

#include "backends/cpu/kernels/registry.hpp"
#include "core/half.hpp"
#include "core/text.hpp"

namespace aneext::backends::cpu {
namespace {

/// SplitMix64: the same numbers on every platform, which the standard distributions do not give.
class RandomStream {
 public:
  explicit RandomStream(std::uint64_t state) : state_(state) {}

  std::uint64_t bits() {
    std::uint64_t z = state_ += 0x9e3779b97f4a7c15U;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9U;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebU;
    return z ^ (z >> 31);
  }

  /// In [0, 1).
  double uniform() { return static_cast<double>(bits() >> 11) * 0x1p-53; }

  double normal() {
    const double radius = std::sqrt(-2 * std::log(1 - uniform()));
    return radius * std::cos(2 * std::numbers::pi * uniform());
  }

 private:
  std::uint64_t state_;
};

/// Gives each run its own stream. With a seed, a program's n-th run always gets the same one.
class RandomSource {
 public:
  explicit RandomSource(const mil::Op& op) {
    auto seed = static_cast<std::uint64_t>(op.integer("seed"));
    if (op.integer("seed") == -1) {
      static std::atomic<std::uint64_t> unseeded = 0;
      const auto now = std::chrono::system_clock::now().time_since_epoch().count();
      seed = RandomStream(static_cast<std::uint64_t>(now)).bits() ^
             RandomStream(reinterpret_cast<std::uintptr_t>(runs_.get()) + unseeded++).bits();
    }
    *runs_ = RandomStream(seed).bits();
  }

  RandomStream next_run() const { return RandomStream(RandomStream((*runs_)++).bits()); }

 private:
  std::shared_ptr<std::atomic<std::uint64_t>> runs_ =
      std::make_shared<std::atomic<std::uint64_t>>();
};

template <class Draw>
void emit_draws(OpContext& context, Draw draw) {
  const RandomSource source(context.op());
  const Slot y = context.output();
  const std::int64_t count = element_count(context.output_shape());
  context.emit([=](const Frame& frame) {
    RandomStream stream = source.next_run();
    std::generate_n(frame.at(y), count, [&] { return static_cast<float>(draw(stream)); });
  });
}

void plan_bernoulli(OpContext& context) {
  const double prob = context.op().number("prob");
  emit_draws(context, [=](RandomStream& stream) { return stream.uniform() < prob; });
}

void plan_normal(OpContext& context) {
  const double mean = context.op().number("mean");
  const double stddev = context.op().number("stddev");
  emit_draws(context, [=](RandomStream& stream) { return mean + stddev * stream.normal(); });
}

void plan_uniform(OpContext& context) {
  const double low = context.op().number("low");
  const double high = context.op().number("high");
  const bool half = context.output_dtype() == DType::Float16;
  emit_draws(context, [=](RandomStream& stream) {
    // Rounding must not reach `high`, which is excluded.
    const auto value = static_cast<float>(low + (high - low) * stream.uniform());
    return (half ? round_to_half(value) : value) == high ? low : value;
  });
}

/// Writes the running sums of a row's weights.
void accumulate_weights(const float* row, std::int64_t count, bool logits, double* sums) {
  const double peak = *std::max_element(row, row + count);
  double total = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    const double weight = logits ? std::exp(row[i] - peak) : row[i];
    if (!(weight >= 0 && std::isfinite(weight))) {
      fail<InputError>(logits ? "the logit " : "the probability ", static_cast<double>(row[i]),
                       " gives no distribution");
    }
    sums[i] = total += weight;
  }
  if (total == 0) fail<InputError>("every probability is 0");
}

void plan_categorical(OpContext& context) {
  const mil::Op& op = context.op();
  const std::int64_t categories = op.shape("x").back();
  if (context.output_dtype() == DType::Float16 && categories > 2049) {
    fail("float16 cannot number ", categories, " categories; cast x to float32");
  }
  const RandomSource source(op);
  const bool logits = op.text("mode") == "logits";
  const std::int64_t draws = context.output_shape().back();
  const std::int64_t rows = element_count(context.output_shape()) / draws;
  const Slot x = context.input("x");
  const Slot y = context.output();
  const Slot scratch = context.scratch(static_cast<std::size_t>(categories) * sizeof(double));
  context.emit([=](const Frame& frame) {
    RandomStream stream = source.next_run();
    auto* sums = frame.at<double>(scratch);
    double* last = sums + categories - 1;
    for (std::int64_t row = 0; row < rows; ++row) {
      accumulate_weights(frame.at(x) + row * categories, categories, logits, sums);
      std::generate_n(frame.at(y) + row * draws, draws, [&] {
        return static_cast<float>(std::upper_bound(sums, last, stream.uniform() * *last) - sums);
      });
    }
  });
}

}  // namespace

void add_random_kernels(KernelTable& table) {
  table["random_bernoulli"] = plan_bernoulli;
  table["random_categorical"] = plan_categorical;
  table["random_normal"] = plan_normal;
  table["random_uniform"] = plan_uniform;
}

}  // namespace aneext::backends::cpu
