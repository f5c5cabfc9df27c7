#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/microkernels/gemm.hpp"
#include "backends/cpu/microkernels/window.hpp"

// Winograd's convolutions of stride 1: 3x3 with a quarter of the multiplications, and 1-D with
// half. The weights are transformed as they are used, so they take no more memory than for a direct
// one.
namespace aneext::backends::cpu {

/// Tensors are channels-last, and the input's channels are a multiple of 16.
struct Winograd {
  Window window = {};
  std::int64_t images = 0;
  std::int64_t outputs = 0;  ///< The result's channels.
  const float* x = nullptr;
  Panels weights = {};  ///< `Float` or `Half`, with rows by tap, then channel.
  const float* bias = nullptr;
  const float* residual = nullptr;
  Activation activation = Activation::None;
  float* result = nullptr;
  /// The tensors have this many times the channels, of which these are one group.
  std::int64_t channel_groups = 1;
};

/// Tiles of 4x4 outputs are computed in groups.
struct WinogradSplit {
  std::int64_t tiles = 0;
  std::int64_t groups = 0;
  std::int64_t group_tiles = 0;  ///< The last group can have fewer.
  std::size_t group_bytes = 0;   ///< Of one group's transformed input.
  std::size_t scratch_bytes = 0;
};

struct WinogradKernels {
  WinogradSplit (*split)(const Winograd& op);

  /// Writes one tile's part of `transformed`, which belongs to the tile's group.
  void (*transform)(const Winograd& op, const WinogradSplit& split, std::int64_t tile,
                    float* transformed);

  /// Computes one panel of channels for the tiles of a group.
  void (*convolve)(const Winograd& op, const WinogradSplit& split, std::int64_t group,
                   std::int64_t panel, const float* transformed, float* scratch);
};

ANEEXT_KERNEL_FAMILY(WinogradKernels, winograd_kernels)

/// For a window that has only a width, with any number of taps and any dilation.
struct Winograd1dKernels {
  GemmSplit (*split)(const Winograd& op, int threads);
  void (*convolve)(const Winograd& op, const GemmSplit& split, std::int64_t task, float* scratch);
};

ANEEXT_KERNEL_FAMILY(Winograd1dKernels, winograd_1d_kernels)

}  // namespace aneext::backends::cpu
