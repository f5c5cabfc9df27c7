#include "backends/cpu/microkernels/gemm_tile.hpp"

// Right operands that stay quantised or palettised in memory. The left operand stays in floats.
namespace aneext::backends::cpu::ANEEXT_ISA {
namespace {

using PanelRow = Vec[kPanelVecs];

constexpr std::uintptr_t kCodesAhead = 2048;

/// The scales and zero points of a block, and where its codes start.
struct QuantizedBlock {
  PanelRow scales;
  PanelRow zeros;
  const std::byte* codes;
};

ANEEXT_INLINE QuantizedBlock read_block(const Panels& panels, const std::byte* at) {
  const auto next = [&] {
    const std::byte* const here = at;
    at += kLanes * (panels.half_scales ? 2 : 4);
    return panels.half_scales ? from_half(load_as<HalfVec>(here)) : load_as<Vec>(here);
  };
  QuantizedBlock block;
  ANEEXT_UNROLL for (Vec& scale : block.scales) scale = next();
  ANEEXT_UNROLL for (Vec& zero : block.zeros) {
    zero = panels.has_offsets ? next() + panels.zero : splat(panels.zero);
  }
  block.codes = at;
  return block;
}

// A decoder calls `use(row, v, codes)` for each vector of eight rows, with codes that are
// `kFactors[row]` times too large.

struct Int8Decoder {
  static constexpr std::int64_t kBytes = 8 * kPanelWidth;
  static constexpr float kFactors[8] = {1, 1, 1, 1, 1, 1, 1, 1};

  template <class Use>
  ANEEXT_INLINE static void decode(const std::byte* from, Use use) {
    const auto* const codes = reinterpret_cast<const std::int8_t*>(from);
    ANEEXT_UNROLL for (int i = 0; i < 8 * kPanelVecs; ++i) {
      use(i / kPanelVecs, i % kPanelVecs, to_float(load_widened(codes + i * kLanes)));
    }
  }
};

/// Masks each code where it lies in its half of the word, which saves most of the shifts.
struct Int4Decoder {
  static constexpr std::int64_t kBytes = 4 * kPanelWidth;
  static constexpr float kFactors[8] = {1, 16, 256, 4096, 1, 16, 256, 4096};

  template <class Use>
  ANEEXT_INLINE static void decode(const std::byte* from, Use use) {
    IVec words[kPanelVecs];
    ANEEXT_UNROLL for (int v = 0; v < kPanelVecs; ++v) {
      words[v] = load_as<IVec>(from + v * sizeof(IVec));
    }
    ANEEXT_UNROLL for (int row = 0; row < 8; ++row) {
      ANEEXT_UNROLL for (int v = 0; v < kPanelVecs; ++v) {
        if (row == 4) words[v] >>= 16;
        use(row, v, to_float(words[v] & (15 << (row % 4 * 4))));
      }
    }
  }
};

ANEEXT_INLINE ByteVec look_up(ByteVec table, ByteVec indices) {
#if defined(ANEEXT_ISA_AVX2)
  return reinterpret_cast<ByteVec>(
      _mm_shuffle_epi8(reinterpret_cast<__m128i>(table), reinterpret_cast<__m128i>(indices)));
#elif defined(ANEEXT_ISA_NEON)
  return vqtbl1q_u8(table, indices);
#else
  for (int i = 0; i < 16; ++i) indices[i] = table[indices[i]];
  return indices;
#endif
}

/// Calls `use(row, v, weights)` for each vector of the eight rows from `first`.
template <class Use>
ANEEXT_INLINE void decode_palette(const std::byte* panel, std::int64_t first, Use use) {
  const auto low_bytes = load_as<ByteVec>(panel);
  const auto high_bytes = load_as<ByteVec>(panel + 16);
  ANEEXT_UNROLL for (int row = 0; row < 8; ++row) {
    const auto pair = load_as<ByteVec>(panel + 32 + first * 8 + row / 2 * 16);
    const ByteVec indices = row % 2 == 0 ? pair & 15 : pair >> 4;
    const ByteVec low = look_up(low_bytes, indices);
    const ByteVec high = look_up(high_bytes, indices);
    const ByteVec halves[2] = {
        __builtin_shufflevector(low, high, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23),
        __builtin_shufflevector(low, high, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15,
                                31)};
    ANEEXT_UNROLL for (int v = 0; v < kPanelVecs; ++v) {
      use(row, v, load(reinterpret_cast<const Half*>(halves) + v * kLanes));
    }
  }
}

template <class Decoder>
void expand_quantized(const Panels& panels, const std::byte* panel, Range rows, float* to) {
  for (std::int64_t k = rows.begin; k < rows.end;) {
    const std::int64_t index = k / panels.block_rows;
    const std::int64_t end = lesser(rows.end, (index + 1) * panels.block_rows);
    const QuantizedBlock block = read_block(panels, panel + index * panels.block_bytes);
    const std::byte* codes = block.codes + (k - index * panels.block_rows) / 8 * Decoder::kBytes;
    for (; k < end; k += 8, codes += Decoder::kBytes, to += 8 * kPanelWidth) {
      Decoder::decode(codes, [&](int row, int v, Vec code) {
        const Vec centred = fma(code, splat(1 / Decoder::kFactors[row]), -block.zeros[v]);
        store(to + row * kPanelWidth + v * kLanes, centred * block.scales[v]);
      });
    }
  }
}

/// Scales and zero points are applied once a block, to the sum over its codes.
template <class Decoder>
void multiply_row_quantized(float* row, const Panels& panels, std::int64_t depth, Range columns,
                            float* result) {
  float* const block_sums = row + depth;
  for (std::int64_t first = 0, index = 0; first < depth; first += panels.block_rows, ++index) {
    Vec sum = {};
    for (std::int64_t k = first; k < first + panels.block_rows; k += kLanes) {
      sum += load(row + k);
      store(row + k, load(row + k) / load(Decoder::kFactors + k % 8));
    }
    block_sums[index] = sum_lanes(sum);
  }

  for (std::int64_t column = columns.begin; column < columns.end; column += kPanelWidth) {
    const std::byte* at = panels.data + column / kPanelWidth * panels.panel_bytes;
    const float* block_sum = block_sums;
    PanelRow totals = {};
    for (const float* x = row; x < row + depth; at += panels.block_bytes, ++block_sum) {
      const std::byte* codes = at + panels.block_bytes - panels.block_rows / 8 * Decoder::kBytes;
      PanelRow sums[2] = {};
      for (const float* const end = x + panels.block_rows; x < end; x += 8) {
        ANEEXT_UNROLL for (int line = 0; line < Decoder::kBytes; line += 64) {
          prefetch(reinterpret_cast<std::uintptr_t>(codes) + kCodesAhead + line);
        }
        Decoder::decode(codes, [&](int k, int v, Vec code) {
          sums[k % 2][v] = fma(splat(x[k]), code, sums[k % 2][v]);
        });
        codes += Decoder::kBytes;
      }
      const QuantizedBlock block = read_block(panels, at);
      ANEEXT_UNROLL for (int v = 0; v < kPanelVecs; ++v) {
        const Vec centred = fma(-block.zeros[v], splat(*block_sum), sums[0][v] + sums[1][v]);
        totals[v] = fma(centred, block.scales[v], totals[v]);
      }
    }
    ANEEXT_UNROLL for (int v = 0; v < kPanelVecs; ++v, result += kLanes) store(result, totals[v]);
  }
}

void multiply_row_palette(const float* row, const Panels& panels, std::int64_t depth, Range columns,
                          float* result) {
  for (std::int64_t column = columns.begin; column < columns.end; column += kPanelWidth) {
    const std::byte* const panel = panels.data + column / kPanelWidth * panels.panel_bytes;
    PanelRow sums[2] = {};
    for (std::int64_t first = 0; first < depth; first += 8) {
      prefetch(reinterpret_cast<std::uintptr_t>(panel + first * 8) + kCodesAhead);
      decode_palette(panel, first, [&](int k, int v, Vec weights) {
        sums[k % 2][v] = fma(splat(row[first + k]), weights, sums[k % 2][v]);
      });
    }
    ANEEXT_UNROLL for (int v = 0; v < kPanelVecs; ++v, result += kLanes) {
      store(result, sums[0][v] + sums[1][v]);
    }
  }
}

}  // namespace

void expand_panel(const Panels& panels, std::int64_t panel, Range rows, float* to) {
  const std::byte* const at = panels.data + panel * panels.panel_bytes;
  if (panels.format == PanelFormat::Int8)
    return expand_quantized<Int8Decoder>(panels, at, rows, to);
  if (panels.format == PanelFormat::Int4)
    return expand_quantized<Int4Decoder>(panels, at, rows, to);
  for (std::int64_t k = rows.begin; k < rows.end; k += 8, to += 8 * kPanelWidth) {
    decode_palette(at, k, [&](int row, int v, Vec weights) {
      store(to + row * kPanelWidth + v * kLanes, weights);
    });
  }
}

void multiply_row_compressed(float* row, const Panels& panels, std::int64_t depth, Range columns,
                             float* result) {
  for (; depth % 8 != 0; ++depth) row[depth] = 0;
  if (panels.format == PanelFormat::Int8) {
    multiply_row_quantized<Int8Decoder>(row, panels, depth, columns, result);
  } else if (panels.format == PanelFormat::Int4) {
    multiply_row_quantized<Int4Decoder>(row, panels, depth, columns, result);
  } else {
    multiply_row_palette(row, panels, depth, columns, result);
  }
}

}  // namespace aneext::backends::cpu::ANEEXT_ISA
