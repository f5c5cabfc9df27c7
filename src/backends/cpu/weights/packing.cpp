#include "backends/cpu/weights/packing.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "backends/cpu/weights/weight_memory.hpp"
#include "core/half.hpp"
#include "core/shape.hpp"

namespace aneext::backends::cpu {
namespace {

constexpr std::int64_t kPackingStepBytes = std::int64_t{4} << 20;

PackedWeights allocate_panels(Panels panels, const WeightLayout& layout) {
  const std::int64_t bytes = checked_mul(panels.panel_bytes, ceil_div(layout.columns, kPanelWidth));
  auto memory = allocate_weights(static_cast<std::size_t>(checked_mul(bytes, layout.matrices)));
  panels.data = memory.get();
  return {std::move(memory), panels, bytes};
}

/// The columns between two calls of a `Release`.
std::int64_t columns_per_step(const PackedWeights& packed) {
  return ceil_div(kPackingStepBytes, std::max<std::int64_t>(packed.first.panel_bytes, 1)) *
         kPanelWidth;
}

/// Calls `visit(panel, lane, element)` for each column, with the index of its first element.
template <class Visit>
void for_each_column(const PackedWeights& packed, const WeightLayout& layout,
                     const Release& release, Visit visit) {
  const std::int64_t step = columns_per_step(packed);
  for (std::int64_t matrix = 0; matrix < layout.matrices; ++matrix) {
    std::byte* const panels = packed.memory.get() + matrix * packed.matrix_bytes;
    for (std::int64_t column = 0; column < layout.columns; ++column) {
      if (column > 0 && column % step == 0 && release) release();
      visit(panels + column / kPanelWidth * packed.first.panel_bytes, column % kPanelWidth,
            matrix * layout.matrix_stride + column * layout.column_stride);
    }
  }
}

/// How far a packed row is from the first, in the source.
std::int64_t source_offset(const WeightLayout& layout, std::int64_t row) {
  if (layout.taps == 1) return row * layout.depth_stride;
  const std::int64_t channels = layout.depth / layout.taps;
  return (row % channels * layout.taps + row / channels) * layout.depth_stride;
}

unsigned code_at(const Codes& codes, std::int64_t element) {
  const std::int64_t bit = element * codes.bits;
  auto window = std::to_integer<unsigned>(codes.data[bit / 8]);
  if (bit % 8 + codes.bits > 8) window |= std::to_integer<unsigned>(codes.data[bit / 8 + 1]) << 8;
  return window >> (bit % 8) & ((1U << codes.bits) - 1);
}

/// The 4-bit codes of a column in the eight packed rows from `row`.
std::uint32_t eight_nibbles(const Codes& codes, const WeightLayout& layout, std::int64_t column,
                            std::int64_t row) {
  std::uint32_t word = 0;
  if (layout.taps == 1 && layout.depth_stride == 1 && column % 2 == 0 && row + 8 <= layout.depth) {
    std::memcpy(&word, codes.data + (column + row) / 2, sizeof word);
    return word;
  }
  for (std::int64_t i = 0; i < 8 && row + i < layout.depth; ++i) {
    word |= code_at(codes, column + source_offset(layout, row + i)) << (4 * i);
  }
  return word;
}

void write_scale(std::byte* to, std::int64_t index, float value, bool half) {
  if (half) {
    const std::uint16_t narrow = float_to_half(value);
    std::memcpy(to + index * 2, &narrow, 2);
  } else {
    std::memcpy(to + index * 4, &value, 4);
  }
}

/// Flips the bits `flip` of each code. The depth is in whole fours.
void write_quads(const std::byte* from, std::int64_t stride, std::int64_t rows, std::uint32_t flip,
                 std::byte* to) {
  for (std::int64_t row = 0; row < rows; row += 4) {
    std::uint32_t word = 0;
    if (stride == 1) std::memcpy(&word, from + row, sizeof word);
    for (std::int64_t i = 0; stride != 1 && i < 4; ++i) {
      word |= std::to_integer<std::uint32_t>(from[(row + i) * stride]) << (8 * i);
    }
    word ^= flip;
    std::memcpy(to + row * kPanelWidth, &word, sizeof word);
  }
}

/// Panels have unsigned nibbles. Flipping the top bit makes a signed code unsigned, or the reverse.
PackedWeights pack_blocks(const Codes& codes, const Quantization& quantization,
                          const WeightLayout& layout, PanelFormat format, bool is_signed,
                          const Release& release) {
  const bool nibbles = codes.bits == 4;
  const bool half = quantization.half_scales;
  const std::int64_t header = kPanelWidth * (half ? 2 : 4) * (quantization.has_offsets ? 2 : 1);
  const std::int64_t block_rows = round_up(quantization.block_rows, 8);
  const std::int64_t block_bytes = header + block_rows * kPanelWidth * codes.bits / 8;
  const bool flip = codes.is_signed != is_signed;
  const float flipped_zero = nibbles ? 8 : is_signed ? -128 : 128;
  PackedWeights packed =
      allocate_panels({.format = format,
                       .panel_bytes = ceil_div(layout.depth, block_rows) * block_bytes,
                       .block_rows = block_rows,
                       .block_bytes = block_bytes,
                       .half_scales = half,
                       .has_offsets = quantization.has_offsets,
                       .zero = flip ? flipped_zero : 0},
                      layout);

  for_each_column(
      packed, layout, release, [&](std::byte* block, std::int64_t lane, std::int64_t column) {
        for (std::int64_t first = 0; first < layout.depth;
             first += block_rows, block += block_bytes) {
          const auto [scale, offset] = quantization.block_of(column + source_offset(layout, first));
          write_scale(block, lane, scale, half);
          if (quantization.has_offsets) write_scale(block, kPanelWidth + lane, offset, half);
          const std::int64_t rows = std::min(block_rows, layout.depth - first);
          for (std::int64_t row = 0; nibbles && row < rows; row += 8) {
            const std::uint32_t word =
                eight_nibbles(codes, layout, column, first + row) ^ (flip ? 0x88888888U : 0);
            std::memcpy(block + header + row * kPanelWidth / 2 + lane * 4, &word, sizeof word);
          }
          if (format == PanelFormat::Quads) {
            write_quads(codes.data + column + first * layout.depth_stride, layout.depth_stride,
                        rows, flip ? 0x80808080U : 0, block + header + lane * 4);
          }
          for (std::int64_t row = 0; format == PanelFormat::Int8 && row < rows; ++row) {
            block[header + row * kPanelWidth + lane] =
                codes.data[column + source_offset(layout, first + row)] ^
                std::byte(flip ? 0x80 : 0);
          }
        }
      });
  return packed;
}

/// Centres each column's codes on its zero point. The few that then do not fit become `Excess`.
std::optional<PackedWeights> pack_for_levels(const Codes& codes, const Quantization& quantization,
                                             const WeightLayout& layout,
                                             const IntegerKernels& kernels,
                                             const Release& release) {
  const int low = kernels.saturates ? -64 : -128;
  const int high = kernels.saturates ? 64 : 127;
  const int zero = kernels.has_signed_codes ? 0 : -low;
  const std::int64_t rows = round_up(layout.depth, 32);
  const std::int64_t bytes = (8 + rows) * kPanelWidth;
  PackedWeights packed = allocate_panels({.format = PanelFormat::Quads,
                                          .panel_bytes = bytes,
                                          .block_rows = rows,
                                          .block_bytes = bytes,
                                          .has_offsets = true,
                                          .zero = static_cast<float>(zero)},
                                         layout);
  packed.left = LeftForm::Levels;
  // Each costs as much as about 50 weights, so with more the float product is faster.
  const std::int64_t max_excess = layout.depth * layout.columns / 100;
  std::vector<std::byte> centred(static_cast<std::size_t>(rows), std::byte(zero));
  bool fits = true;
  std::int32_t index = 0;
  for_each_column(
      packed, layout, release, [&](std::byte* panel, std::int64_t lane, std::int64_t column) {
        const auto [scale, offset] = quantization.block_of(column);
        fits = fits && offset == std::trunc(offset) && std::abs(offset) < 256 &&
               std::ssize(packed.excess) <= max_excess;
        if (!fits) return;
        int sum = 0;
        for (std::int32_t row = 0; row < layout.depth; ++row) {
          const int byte = std::to_integer<int>(codes.data[column + row * layout.depth_stride]);
          const int weight =
              (codes.is_signed ? (byte ^ 128) - 128 : byte) - static_cast<int>(offset);
          const int kept = std::clamp(weight, low, high);
          if (kept != weight)
            packed.excess.push_back({row, index, static_cast<float>(weight - kept) * scale});
          centred[row] = std::byte(kept + zero);
          sum += kept;
        }
        write_scale(panel, lane, scale, false);
        write_scale(panel, kPanelWidth + lane, static_cast<float>(sum), false);
        write_quads(centred.data(), 1, rows, 0, panel + 8 * kPanelWidth + lane * 4);
        ++index;
      });
  return fits ? std::optional(std::move(packed)) : std::nullopt;
}

}  // namespace

PackedWeights pack_dense(const void* data, bool half, const WeightLayout& layout,
                         const Release& release) {
  const std::int64_t item = half ? 2 : 4;
  PackedWeights packed = allocate_panels({.format = half ? PanelFormat::Half : PanelFormat::Float,
                                          .panel_bytes = layout.depth * kPanelWidth * item},
                                         layout);
  if (layout.depth == 0) return packed;
  const std::int64_t panel_bytes = packed.first.panel_bytes;
  const std::int64_t width = columns_per_step(packed);
  for (std::int64_t matrix = 0; matrix < layout.matrices; ++matrix) {
    std::byte* const panels = packed.memory.get() + matrix * packed.matrix_bytes;
    for (std::int64_t column = 0; column < layout.columns; column += width) {
      if (column > 0 && release) release();
      const std::int64_t first = matrix * layout.matrix_stride + column * layout.column_stride;
      const Matrix from = {static_cast<const std::byte*>(data) + first * item, half,
                           layout.depth_stride, layout.column_stride};
      gemm_kernels().pack(from, layout.depth, std::min(width, layout.columns - column), layout.taps,
                          half, panels + column / kPanelWidth * panel_bytes);
    }
  }
  return packed;
}

PackedWeights pack_quantized(const Codes& codes, const Quantization& quantization,
                             const WeightLayout& layout, const Release& release) {
  const PanelFormat format = codes.bits == 4 ? PanelFormat::Int4 : PanelFormat::Int8;
  return pack_blocks(codes, quantization, layout, format, codes.bits == 8, release);
}

std::optional<PackedWeights> pack_for_integers(const Codes& codes, const Quantization& quantization,
                                               const WeightLayout& layout, LeftForm left,
                                               const IntegerKernels& kernels,
                                               const Release& release) {
  constexpr std::int64_t kMaxLevelsDepth = 65535;  // Its sums fit in 32 bits.
  const std::int64_t rows = quantization.block_rows;
  if (layout.taps != 1 || layout.matrices != 1) return std::nullopt;
  if (left == LeftForm::Levels && codes.bits == 8 && rows == layout.depth &&
      rows <= kMaxLevelsDepth) {
    return pack_for_levels(codes, quantization, layout, kernels, release);
  }
  if (left != LeftForm::RoundedBlocks || (rows != 16 && rows % 32 != 0)) return std::nullopt;
  const PanelFormat format = codes.bits == 4 ? PanelFormat::Int4 : PanelFormat::Quads;
  PackedWeights packed = pack_blocks(codes, quantization, layout, format,
                                     codes.bits == 8 && kernels.has_signed_codes, release);
  packed.left = left;
  return packed;
}

PackedWeights pack_palettized(const Codes& codes,
                              const std::function<Palette(std::int64_t element)>& palette_of,
                              const WeightLayout& layout, const Release& release) {
  constexpr std::int64_t kHeader = sizeof(Palette);
  PackedWeights packed =
      allocate_panels({.format = PanelFormat::Palette,
                       .panel_bytes = kHeader + round_up(layout.depth, 8) * kPanelWidth / 2},
                      layout);
  for_each_column(
      packed, layout, release, [&](std::byte* panel, std::int64_t lane, std::int64_t column) {
        if (lane == 0) {
          const Palette palette = palette_of(column);
          for (std::size_t code = 0; code < palette.size(); ++code) {
            panel[code] = std::byte(palette[code] & 0xff);
            panel[palette.size() + code] = std::byte(palette[code] >> 8);
          }
        }
        for (std::int64_t row = 0; row < layout.depth; ++row) {
          const unsigned code = code_at(codes, column + source_offset(layout, row));
          panel[kHeader + row / 2 * kPanelWidth + lane] |= std::byte(code << (row % 2 * 4));
        }
      });
  return packed;
}

}  // namespace aneext::backends::cpu
