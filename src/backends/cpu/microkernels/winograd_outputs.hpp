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

template <int kCount>
ANEEXT_INLINE Vec peak_of(const Vec (&inputs)[kCount]) {
  Vec peak = abs(inputs[0]);
  ANEEXT_UNROLL for (int i = 1; i < kCount; ++i) peak = max(peak, abs(inputs[i]));
  return peak;
}

/// The last tap along the width at which an output reads something as large as `floor`, or -1.
ANEEXT_INLINE std::int64_t last_tap_reaching(const Winograd& op, const OutputRun& run,
                                             std::int64_t output, float floor) {
  const Window& window = op.window;
  for (std::int64_t tap = window.width.taps - 1; tap >= 0; --tap) {
    const std::int64_t x = run.x + (output + tap) * run.step - window.width.before;
    if (x < 0 || x >= window.width.input) continue;
    const std::int64_t top = run.y - window.height.before;
    const std::int64_t bottom = lesser(top + window.height.taps, window.height.input);
    for (std::int64_t y = greater<std::int64_t>(top, 0); y < bottom; ++y) {
      const std::int64_t pixel = (run.image * window.height.input + y) * window.width.input + x;
      for (std::int64_t c = 0; c < window.channels; c += kLanes) {
        if (any(abs(load(op.x + pixel * input_stride(op) + c)) >= splat(floor))) return tap;
      }
    }
  }
  return -1;
}

/// Whether `peak`, the largest input of a tile, dwarfs all that one of these outputs reads. The
/// sums cannot show that where large inputs cancel across channels.
ANEEXT_INLINE bool is_dwarfed(const Winograd& op, const OutputRun& run, float peak) {
  for (std::int64_t output = 0; output < run.count;) {
    const std::int64_t tap = last_tap_reaching(op, run, output, peak * 0x1p-8F);
    if (tap < 0) return peak > 0;
    output += tap + 1;  // Those between read the same input.
  }
  return false;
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

  ANEEXT_INLINE void write(std::int64_t at, Vec sum) {
    Vec value[1] = {sum + bias_};
    if (residual_ != nullptr) value[0] += load_up_to(residual_ + at, count_);
    clamp_all(activation_, value);
    store(result_ + at, value[0], count_);
  }

  /// What an output's rounding error counts against: its own size and its bias's.
  ANEEXT_INLINE Vec size_of(Vec sum) const { return abs(sum) + abs(bias_); }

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
  /// `sizes` is from `TileWriter::size_of`, for a vector of channels at each of `count` pixels.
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
