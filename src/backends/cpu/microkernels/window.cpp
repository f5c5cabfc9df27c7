#include "backends/cpu/microkernels/window.hpp"

#include "backends/cpu/microkernels/fixed_point.hpp"
#include "backends/cpu/microkernels/gemm_tile.hpp"
#include "backends/cpu/microkernels/math.hpp"

namespace aneext::backends::cpu::ANEEXT_ISA {
namespace {

/// The taps of an output along one axis that fall inside the input.
struct Reach {
  std::int64_t origin;  ///< The input index of tap 0.
  Range taps;
  std::int64_t padded_taps;  ///< How many fall inside the input or its padding.
};

ANEEXT_INLINE Reach reach_of(const WindowAxis& axis, std::int64_t output) {
  const std::int64_t origin = output * axis.stride - axis.before;
  const auto taps_below = [&](std::int64_t limit) -> std::int64_t {
    if (limit <= origin) return 0;
    if (limit > origin + (axis.taps - 1) * axis.dilation) return axis.taps;
    return pieces_of(limit - origin, axis.dilation);
  };
  return {origin, {taps_below(0), taps_below(axis.input)}, taps_below(axis.input + axis.after)};
}

struct Patch {
  std::int64_t image;
  Reach depth;
  Reach height;
  Reach width;
};

/// Calls `visit(pixel, patch)`.
template <class Visit>
ANEEXT_INLINE void for_each_patch(const Window& window, Range pixels, Visit visit) {
  for (std::int64_t pixel = pixels.begin; pixel < pixels.end;) {
    const std::int64_t row = pixel / window.width.output;
    const std::int64_t plane = row / window.height.output;
    Patch patch = {plane / window.depth.output,
                   reach_of(window.depth, plane % window.depth.output),
                   reach_of(window.height, row % window.height.output),
                   {}};
    const std::int64_t start = row * window.width.output;
    for (; pixel < lesser(pixels.end, start + window.width.output); ++pixel) {
      patch.width = reach_of(window.width, pixel - start);
      visit(pixel, patch);
    }
  }
}

/// Calls `visit(input, weight)` with the offsets of channel 0 in the input and in the weights.
template <class Visit>
ANEEXT_INLINE void for_each_tap(const Window& window, const Patch& patch, Visit visit) {
  for (std::int64_t d = patch.depth.taps.begin; d < patch.depth.taps.end; ++d) {
    const std::int64_t plane =
        patch.image * window.depth.input + patch.depth.origin + d * window.depth.dilation;
    for (std::int64_t h = patch.height.taps.begin; h < patch.height.taps.end; ++h) {
      const std::int64_t row =
          plane * window.height.input + patch.height.origin + h * window.height.dilation;
      const std::int64_t pixel = row * window.width.input + patch.width.origin;
      const std::int64_t tap = (d * window.height.taps + h) * window.width.taps;
      for (std::int64_t w = patch.width.taps.begin; w < patch.width.taps.end; ++w) {
        visit((pixel + w * window.width.dilation) * window.channels, (tap + w) * window.channels);
      }
    }
  }
}

/// Folds a patch's taps with `step(total, input, weight, count)` and then calls
/// `finish(total, channel, count)`, for each vector of `count` channels from `c` on. As many
/// vectors as possible share one walk over the taps.
template <int kVecs = 8, class Total, class Step, class Finish>
ANEEXT_INLINE void fold_patch(const Window& window, const Patch& patch, Total start, Step step,
                              Finish finish, std::int64_t c = 0) {
  constexpr std::int64_t kChannels = std::int64_t{kVecs} * kLanes;
  for (; c + kChannels <= window.channels; c += kChannels) {
    Total totals[kVecs];
    ANEEXT_UNROLL for (Total& total : totals) total = start;
    for_each_tap(window, patch, [&](std::int64_t input, std::int64_t weight) {
      ANEEXT_UNROLL for (std::int64_t v = 0; v < kVecs; ++v) {
        totals[v] = step(totals[v], input + c + v * kLanes, weight + c + v * kLanes, kLanes);
      }
    });
    ANEEXT_UNROLL for (std::int64_t v = 0; v < kVecs; ++v) {
      finish(totals[v], c + v * kLanes, kLanes);
    }
  }
  if constexpr (kVecs > 2) return fold_patch<kVecs / 2>(window, patch, start, step, finish, c);
  for (; c < window.channels; c += kLanes) {
    const std::int64_t count = lesser<std::int64_t>(kLanes, window.channels - c);
    Total total = start;
    for_each_tap(window, patch, [&](std::int64_t input, std::int64_t weight) {
      total = step(total, input + c, weight + c, count);
    });
    finish(total, c, count);
  }
}

void max_pool(const Window& window, const float* x, float* result, Range pixels) {
  for_each_patch(window, pixels, [&](std::int64_t pixel, const Patch& patch) {
    fold_patch(
        window, patch, splat(-kInfinity),
        [&](Vec best, std::int64_t input, std::int64_t, std::int64_t count) {
          const Vec value = load_up_to(x + input, count);
          return from_bits(as_bits(max(value, best)) | (value != value));  // All ones is a NaN.
        },
        [&](Vec best, std::int64_t channel, std::int64_t count) {
          store(result + pixel * window.channels + channel, best, count);
        });
  });
}

/// A long sum is made in blocks, or its later terms would lose their low bits.
struct BlockedSum {
  static constexpr int kTerms = 1024;

  Vec earlier = {};
  Vec block = {};
  int terms = 0;
};

void pool_pixels(const Window& window, Pooling pooling, const float* x, float* result,
                 std::int64_t begin, std::int64_t end) {
  if (pooling == Pooling::Max) return max_pool(window, x, result, {begin, end});
  const bool l2 = pooling == Pooling::L2;
  for_each_patch(window, {begin, end}, [&](std::int64_t pixel, const Patch& patch) {
    const auto taps = [&](const Reach& reach) {
      return static_cast<float>(pooling == Pooling::Average ? reach.taps.size()
                                                            : reach.padded_taps);
    };
    const float divisor = greater(1.0F, taps(patch.depth) * taps(patch.height) * taps(patch.width));
    const auto add = [&](Vec sum, std::int64_t input, std::int64_t, std::int64_t count) {
      const Vec value = load_up_to(x + input, count);
      return l2 ? fma(value, value, sum) : sum + value;
    };
    const auto finish = [&](Vec sum, std::int64_t channel, std::int64_t count) {
      store(result + pixel * window.channels + channel, l2 ? sqrt(sum) : sum / divisor, count);
    };
    if (divisor <= BlockedSum::kTerms) return fold_patch(window, patch, Vec{}, add, finish);
    fold_patch<2>(
        window, patch, BlockedSum{},
        [&](BlockedSum sum, std::int64_t input, std::int64_t weight, std::int64_t count) {
          if (sum.terms == BlockedSum::kTerms) sum = {.earlier = sum.earlier + sum.block};
          return BlockedSum{sum.earlier, add(sum.block, input, weight, count), sum.terms + 1};
        },
        [&](const BlockedSum& sum, std::int64_t channel, std::int64_t count) {
          finish(sum.earlier + sum.block, channel, count);
        });
  });
}

void convolve_in_fixed_point(const Window& window, const Depthwise& op, Range pixels) {
  const bool saturates = op.summation == Summation::Saturating;
  for_each_patch(window, pixels, [&](std::int64_t pixel, const Patch& patch) {
    fold_patch<2>(
        window, patch, FixedSums{},
        [&](FixedSums sums, std::int64_t input, std::int64_t weight, std::int64_t count) {
          sums.add(load_up_to(op.x + input, count), load_up_to(op.weights + weight, count),
                   saturates);
          return sums;
        },
        [&](const FixedSums& sums, std::int64_t channel, std::int64_t count) {
          const Vec bias = op.bias != nullptr ? load_up_to(op.bias + channel, count) : Vec{};
          store(op.result + pixel * window.channels + channel, sums.plus(bias), count);
        });
  });
}

void convolve_depthwise(const Window& window, const Depthwise& op, std::int64_t begin,
                        std::int64_t end) {
  if (op.summation >= Summation::FixedPoint)
    return convolve_in_fixed_point(window, op, {begin, end});
  for_each_patch(window, {begin, end}, [&](std::int64_t pixel, const Patch& patch) {
    const std::int64_t at = pixel * window.channels;
    fold_patch(
        window, patch, Vec{},
        [&](Vec sum, std::int64_t input, std::int64_t weight, std::int64_t count) {
          return fma(load_up_to(op.x + input, count), load_up_to(op.weights + weight, count), sum);
        },
        [&](Vec sum, std::int64_t channel, std::int64_t count) {
          if (op.bias != nullptr) sum += load_up_to(op.bias + channel, count);
          if (op.residual != nullptr) sum += load_up_to(op.residual + at + channel, count);
          store(op.result + at + channel, sum, count);
        });
    activate(op.activation, op.result + at, window.channels);
  });
}

}  // namespace

const WindowKernels window_kernels_table = {pool_pixels, convolve_depthwise};

}  // namespace aneext::backends::cpu::ANEEXT_ISA
