#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "backends/cpu/microkernels/gemm_integer.hpp"

// Packs constant right operands into panels, without changing any value.
namespace aneext::backends::cpu {

/// Where the elements of some equal matrices lie in a tensor.
struct WeightLayout {
  std::int64_t depth = 0;
  std::int64_t columns = 0;
  std::int64_t depth_stride = 0;
  std::int64_t column_stride = 0;
  std::int64_t matrices = 1;
  std::int64_t matrix_stride = 0;
  std::int64_t taps = 1;  ///< As in `GemmKernels::pack`.
};

/// What a left operand is, when it meets the weights.
enum class LeftForm : std::uint8_t { Floats, RoundedBlocks, Levels };

struct PackedWeights {
  std::shared_ptr<std::byte> memory;
  Panels first;
  std::int64_t matrix_bytes = 0;
  LeftForm left = LeftForm::Floats;
  std::vector<Excess> excess = {};
};

/// Integers of up to 8 bits, packed from the lowest bit.
struct Codes {
  const std::byte* data = nullptr;
  int bits = 8;
  bool is_signed = false;
};

/// A weight is `scale * (code - offset)`.
struct Quantization {
  struct Block {
    float scale;
    float offset;
  };

  /// The packed rows that share a scale in each column: a multiple of 8 that divides the depth, or
  /// else the whole depth.
  std::int64_t block_rows = 0;
  bool half_scales = false;  ///< Whether fp16 holds every scale and offset exactly.
  bool has_offsets = false;
  std::function<Block(std::int64_t element)> block_of;
};

/// fp16 values, by code.
using Palette = std::array<std::uint16_t, 16>;

/// Called after every few megabytes, so that a mapped source need not stay in memory.
using Release = std::function<void()>;

PackedWeights pack_dense(const void* data, bool half, const WeightLayout& layout,
                         const Release& release = {});

/// For codes of 4 or 8 bits.
PackedWeights pack_quantized(const Codes& codes, const Quantization& quantization,
                             const WeightLayout& layout, const Release& release = {});

/// For the integer `kernels`, or nothing if they cannot take these weights with such a left
/// operand.
std::optional<PackedWeights> pack_for_integers(const Codes& codes, const Quantization& quantization,
                                               const WeightLayout& layout, LeftForm left,
                                               const IntegerKernels& kernels,
                                               const Release& release = {});

/// For unsigned codes of up to 4 bits. All the elements of a panel must share their palette.
PackedWeights pack_palettized(const Codes& codes,
                              const std::function<Palette(std::int64_t element)>& palette_of,
                              const WeightLayout& layout, const Release& release = {});

}  // namespace aneext::backends::cpu
