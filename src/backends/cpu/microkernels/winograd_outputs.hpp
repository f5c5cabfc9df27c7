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

/// Stores a vector of channels of a tile's outputs.
class TileWriter {
 public:
  ANEEXT_INLINE TileWriter(const Winograd& op, std::int64_t channel)
      : count_(lesser<std::int64_t>(kLanes, op.outputs - channel)),
        bias_(op.bias != nullptr ? load_up_to(op.bias + channel, count_) : Vec{}),
        residual_(op.residual != nullptr ? op.residual + channel : nullptr),
        result_(op.result + channel),
        activation_(op.activation) {}

  /// Returns the size against which the output's rounding error counts: its own and its bias's.
  ANEEXT_INLINE Vec write(std::int64_t at, Vec sum) {
    Vec value[1] = {sum + bias_};
    if (residual_ != nullptr) value[0] += load_up_to(residual_ + at, count_);
    clamp_all(activation_, value);
    store(result_ + at, value[0], count_);
    return abs(sum) + abs(bias_);
  }

 private:
  std::int64_t count_;
  Vec bias_;
  const float* residual_;
  float* result_;
  Activation activation_;
};

/// Judges a panel of a tile's outputs by the size of the terms that were added up to give them.
/// One output can be near 0 by chance. Many at a pixel, or two in a channel, have lost their
/// digits.
template <int kPixels>
class TileCheck {
 public:
  /// `sizes` is from `TileWriter::write`, for a vector of channels at each of `count` pixels.
  ANEEXT_INLINE void add(const Vec (&sizes)[kPixels], std::int64_t count, Vec terms) {
    Vec least = splat(kInfinity);
    Vec total = {};
    for (std::int64_t i = 0; i < count; ++i) {
      least = min(least, sizes[i]);
      total += sizes[i];
    }
    // An overflow that `terms` missed makes this NaN.
    const Vec floors = terms * 0x1p-13F + total * 0.0F;
    if (!any(~(floors <= least) | ~(floors < kInfinity))) return;

    IVec far_under = {};
    for (std::int64_t i = 0; i < count; ++i) {
      doubts_[i] -= sizes[i] < floors;
      far_under -= sizes[i] * 16.0F < floors;
    }
    has_doubts_ = true;
    is_spoilt_ |= any(~(floors < kInfinity) | (least * 512.0F < floors) | (far_under > 1));
  }

  ANEEXT_INLINE bool passes(std::int64_t channels) const {
    if (!has_doubts_) return true;
    float most = 0;
    for (const IVec doubts : doubts_) most = greater(most, sum_lanes(to_float(doubts)));
    return !is_spoilt_ && 4 * most < static_cast<float>(channels);
  }

 private:
  IVec doubts_[kPixels] = {};
  bool has_doubts_ = false;
  bool is_spoilt_ = false;
};

/// Writes a panel of channels, as a `TileWriter` does.
void convolve_directly(const Winograd& op, const OutputRun& run, std::int64_t panel);

}  // namespace aneext::backends::cpu::ANEEXT_ISA
