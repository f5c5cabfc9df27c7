#pragma once

#include <cstdint>

#include "backends/cpu/microkernels/gemm_tile.hpp"
#include "backends/cpu/microkernels/math.hpp"
#include "backends/cpu/microkernels/winograd.hpp"

// The last step of Winograd's convolutions. Each output has the rounding error of its whole tile,
// so a tile with a NaN, or with an input that dwarfs the others, is computed again directly.
namespace aneext::backends::cpu::ANEEXT_ISA {

inline constexpr std::int64_t kChunkChannels = 64;
inline constexpr float kZeroChunk[kChunkChannels] = {};

/// Up to four outputs along a row.
struct OutputRun {
  std::int64_t image;
  std::int64_t y;
  std::int64_t x;
  std::int64_t step;
  std::int64_t count;
};

ANEEXT_INLINE std::int64_t input_stride(const Winograd& op) {
  return op.window.channels * op.channel_groups;
}

ANEEXT_INLINE std::int64_t output_stride(const Winograd& op) {
  return op.outputs * op.channel_groups;
}

ANEEXT_INLINE std::int64_t offset_of(const Winograd& op, const OutputRun& run) {
  const Window& window = op.window;
  return ((run.image * window.height.output + run.y) * window.width.output + run.x) *
         output_stride(op);
}

/// Stores a vector of channels of a tile's outputs, and judges them.
class TileWriter {
 public:
  ANEEXT_INLINE TileWriter(const Winograd& op, std::int64_t channel)
      : count_(lesser<std::int64_t>(kLanes, op.outputs - channel)),
        bias_(op.bias != nullptr ? load_up_to(op.bias + channel, count_) : Vec{}),
        residual_(op.residual != nullptr ? op.residual + channel : nullptr),
        result_(op.result + channel),
        activation_(op.activation) {}

  ANEEXT_INLINE void write(std::int64_t at, Vec sum) {
    least_ = min(least_, abs(sum));
    Vec value[1] = {sum + bias_};
    if (residual_ != nullptr) value[0] += load_up_to(residual_ + at, count_);
    clamp_all(activation_, value);
    store(result_ + at, value[0], count_);
  }

  /// Whether `terms`, the size of what was added up, leaves a rounding error that is small beside
  /// each output or its bias. In a channel or two, an output can be near 0 by chance.
  ANEEXT_INLINE bool are_accurate(Vec terms) const {
    const Vec sizes = least_ + abs(bias_);
    const Vec floors = terms * 0x1p-13F;
    const IVec doubtful = ~(floors <= sizes) | ~(floors < kInfinity);
    if (!any(doubtful)) return true;
    const float mean_floor = sum_lanes(floors) / kLanes;
    return mean_floor < kInfinity && any(least_ >= mean_floor) && !any(floors > sizes * 128.0F) &&
           -4 * sum_lanes(to_float(doubtful)) <= kLanes;
  }

 private:
  std::int64_t count_;
  Vec bias_;
  Vec least_ = splat(kInfinity);
  const float* residual_;
  float* result_;
  Activation activation_;
};

/// Writes a panel of channels, as a `TileWriter` does.
void convolve_directly(const Winograd& op, const OutputRun& run, std::int64_t panel);

}  // namespace aneext::backends::cpu::ANEEXT_ISA
