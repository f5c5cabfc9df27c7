#include "backends/cpu/microkernels/gemm_integer.hpp"

#include "backends/cpu/microkernels/dot.hpp"
#include "backends/cpu/microkernels/gemm_tile.hpp"
#include "backends/cpu/microkernels/math.hpp"

// A task turns its rows into bytes, and passes them all over each panel in turn.
namespace aneext::backends::cpu::ANEEXT_ISA {
namespace {

constexpr std::int64_t kGroupSize = 32;
constexpr std::int64_t kIntegerTaskRows = 260;
constexpr int kIntegerRows = lesser(kTileRows, 5);

/// The panels that a single row reads at once: one stream gets only part of the memory's bandwidth.
constexpr int kRowStreams = 4;

/// Adding this to a small number leaves the nearest integer in the low bits.
constexpr float kRounder = 0x1.8p23F;

/// Elements of a row. A strip of rows lies by group, and then by row.
///
/// They add `scale * weight scale * (start + codes . bytes + weight offset * offset_factor)`.
struct Group {
  std::int8_t bytes[kGroupSize];
  float scale;
  std::int32_t start;
  float offset_factor;
  std::int32_t whole_factor;  ///< With levels: the part of that factor which is added exactly.
};

std::int64_t group_size(const Panels& panels) { return lesser(panels.block_rows, kGroupSize); }

/// Gives the sum of the bytes.
template <int kVecs>
ANEEXT_INLINE UVec write_bytes(const Vec (&x)[kVecs], float factor, float rounder, bool for_nibbles,
                               Group& to) {
  UVec lanes[kVecs];
  UVec sum = {};
  ANEEXT_UNROLL for (int v = 0; v < kVecs; ++v) {
    lanes[v] = reinterpret_cast<UVec>(fma(x[v], splat(factor), splat(rounder)));
    sum += lanes[v] - reinterpret_cast<UVec>(splat(kRounder));
  }
  ANEEXT_UNROLL for (std::int64_t at = 0; at < std::int64_t{kVecs} * kLanes; at += 16) {
    ByteVec bytes = low_bytes(lanes + at / kLanes);
    // The low nibbles of a word are its even rows.
    if (for_nibbles) {
      bytes = __builtin_shufflevector(bytes, bytes, 0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11,
                                      13, 15);
    }
    __builtin_memcpy(to.bytes + at, &bytes, sizeof bytes);
  }
  return sum;
}

ANEEXT_INLINE std::uint32_t sum_of(UVec v) {
  const float bits = reduce_lanes(reinterpret_cast<Vec>(v), [](Vec a, Vec b) {
    return reinterpret_cast<Vec>(reinterpret_cast<UVec>(a) + reinterpret_cast<UVec>(b));
  });
  return load_as<std::uint32_t>(&bits);
}

ANEEXT_INLINE std::int32_t start_of(const Panels& panels, std::uint32_t sum) {
  return static_cast<std::int32_t>(sum *
                                   static_cast<std::uint32_t>(-static_cast<int>(panels.zero)));
}

/// Of magnitudes, by their bits, so that a NaN is the largest.
ANEEXT_INLINE Vec larger_magnitude(Vec a, Vec b) {
  return from_bits(as_bits(a) > as_bits(b) ? as_bits(a) : as_bits(b));
}

ANEEXT_INLINE Vec pair_sums(Vec v) {
#if defined(ANEEXT_ISA_AVX2)
  return v + __builtin_shufflevector(v, v, 1, 0, 3, 2, 5, 4, 7, 6);
#else
  return v + __builtin_shufflevector(v, v, 1, 0, 3, 2);
#endif
}

template <int kSize>
void round_row(const float* row, const Gemm& gemm, Group* to, std::int64_t stride) {
  const Panels panels = gemm.panels;
  const bool for_nibbles = panels.format == PanelFormat::Int4;
  for (const float* const end = row + gemm.depth; row < end; row += kSize, to += stride) {
    Vec x[kSize / kLanes];
    Vec peaks = {};
    ANEEXT_UNROLL for (std::int64_t v = 0; v < kSize / kLanes; ++v) {
      x[v] = load(row + v * kLanes);
      peaks = larger_magnitude(peaks, abs(x[v]));
      // A pair of bytes within 128 keeps its products with any two codes within 16 bits.
      if (kPairsSaturate && !for_nibbles) peaks = larger_magnitude(peaks, abs(pair_sums(x[v])));
    }
    const float peak = reduce_lanes(peaks, [](Vec a, Vec b) { return larger_magnitude(a, b); });
    const float factor = peak > 0x1p-120F ? 127 / peak : 0;
    const std::uint32_t sum = sum_of(write_bytes(x, factor, kRounder, for_nibbles, *to));
    to->scale = peak < kInfinity ? peak * (1.0F / 127) : kNotANumber;
    to->start = for_nibbles ? small_start(start_of(panels, sum)) : start_of(panels, sum);
    to->offset_factor = -static_cast<float>(static_cast<std::int32_t>(sum));
  }
}

/// The first group has the factors of the whole row.
void narrow_row(const float* row, const Gemm& gemm, const Levels& levels, Group* first,
                std::int64_t stride) {
  const std::int64_t depth = gemm.depth;
  const float rounder = kRounder - levels.middle;
  UVec sum = {};
  Vec check = {};
  Group* to = first;
  for (std::int64_t k = 0; k < depth; k += kGroupSize, to += stride) {
    Vec x[kGroupSize / kLanes];
    Vec part = {};
    ANEEXT_UNROLL for (std::int64_t v = 0; v < kGroupSize / kLanes; ++v) {
      part += x[v] = load_up_to(row + lesser(k + v * kLanes, depth), depth - k - v * kLanes);
    }
    check += part;
    sum += write_bytes(x, 1, rounder, false, *to);
  }
  first->scale = any(check != check) ? kNotANumber : levels.scale;
  first->start = start_of(gemm.panels, sum_of(sum));
  const float factor = levels.middle - levels.zero;
  first->whole_factor = factor >= -128 && factor <= 128 ? static_cast<std::int32_t>(factor) : 0;
  first->offset_factor = factor - static_cast<float>(first->whole_factor);
}

/// A strip times a panel, or a row times several.
struct IntegerTile {
  const Group* groups;
  const std::byte* panels[kRowStreams];
  std::int64_t sums;            ///< How many integer sums make up the depth.
  std::int64_t sums_per_block;  ///< Of the weights.
  std::int64_t groups_per_sum;
  std::int64_t group_size;
  bool half_scales;
  bool has_offsets;
  bool has_levels;
  std::uintptr_t prefetch;
  std::uintptr_t prefetch_step;  ///< For each eight rows of the panel.
};

template <int kRows, int kStreams, bool kNibbles>
ANEEXT_INLINE void add_four_rows(IVec (&sums)[kStreams][kRows][kPanelVecs], const IntegerTile& tile,
                                 std::int64_t at, int shift, const Group* groups, std::int64_t k) {
  ANEEXT_UNROLL for (int s = 0; s < kStreams; ++s) {
    IVec words[kPanelVecs];
    ANEEXT_UNROLL for (int v = 0; v < kPanelVecs; ++v) {
      words[v] = load_as<IVec>(tile.panels[s] + at + v * sizeof(IVec));
      if constexpr (kNibbles) words[v] = (words[v] >> shift) & 0x0f0f0f0f;
    }
    ANEEXT_UNROLL for (int r = 0; r < kRows; ++r) {
      const IVec x = splat_int(load_as<std::int32_t>(groups[r].bytes + k));
      ANEEXT_UNROLL for (int v = 0; v < kPanelVecs; ++v) {
        IVec& sum = sums[s][r][v];
        sum = kNibbles ? add_small_dots(sum, words[v], x) : add_dots(sum, words[v], x);
      }
    }
  }
  // No register is left to keep what the next four rows would share.
  __asm__ volatile("" ::: "memory");
}

template <int kRows, bool kNibbles>
ANEEXT_INLINE void add_to_totals(const IVec (&sums)[kRows][kPanelVecs], const IntegerTile& tile,
                                 const std::byte* header, const Group* groups, float* totals) {
  const auto read = [&](std::int64_t v) __attribute__((always_inline)) {
    return tile.half_scales ? from_half(load_as<HalfVec>(header + v * sizeof(HalfVec)))
                            : load_as<Vec>(header + v * sizeof(Vec));
  };
  ANEEXT_UNROLL for (std::int64_t v = 0; v < kPanelVecs; ++v) {
    Vec floats[kRows];
    ANEEXT_UNROLL for (int r = 0; r < kRows; ++r) {
      floats[r] = to_float(kNibbles ? small_total(sums[r][v]) : sums[r][v]);
    }
    if (tile.has_offsets) {
      const Vec offsets = read(kPanelVecs + v);
      if (!kNibbles && tile.has_levels) {
        ANEEXT_UNROLL for (int r = 0; r < kRows; ++r) {
          floats[r] = to_float(sums[r][v] + to_int(offsets) * groups[r].whole_factor);
        }
      }
      ANEEXT_UNROLL for (int r = 0; r < kRows; ++r) {
        floats[r] = fma(offsets, splat(groups[r].offset_factor), floats[r]);
      }
    }
    const Vec scales = read(v);
    ANEEXT_UNROLL for (int r = 0; r < kRows; ++r) {
      float* const total = totals + r * kPanelWidth + v * kLanes;
      store(total, fma(floats[r], scales * groups[r].scale, load(total)));
    }
  }
}

/// `totals` gets a panel's width for each row, or for each stream.
template <int kRows, int kStreams, bool kNibbles>
[[gnu::noinline]] void multiply_integer_tile(const IntegerTile& given, float* totals) {
  const IntegerTile tile = given;
  const std::int64_t header_bytes =
      kPanelWidth * (tile.half_scales ? 2 : 4) * (tile.has_offsets ? 2 : 1);
  ANEEXT_UNROLL for (std::int64_t i = 0; i < kPanelWidth * kRows * kStreams; i += kLanes) {
    store(totals + i, Vec{});
  }
  const Group* groups = tile.groups;
  std::int64_t at = 0;
  std::int64_t header = 0;
  std::uintptr_t ahead = tile.prefetch;
  for (std::int64_t index = 0, next_block = 0; index < tile.sums; ++index) {
    if (index == next_block) {
      header = at;
      at += header_bytes;
      next_block += tile.sums_per_block;
    }
    const Group* const first = groups;
    IVec sums[kStreams][kRows][kPanelVecs];
    ANEEXT_UNROLL for (int i = 0; i < kStreams * kRows * kPanelVecs; ++i) {
      const int r = i / kPanelVecs % kRows;
      sums[i / kPanelVecs / kRows][r][i % kPanelVecs] = splat_int(first[r].start);
    }
    do {
      std::int64_t k = 0;
      do {
        // The processor follows streams faster when it is left to itself.
        if constexpr (kStreams == 1) prefetch(ahead += tile.prefetch_step);
        add_four_rows<kRows, kStreams, kNibbles>(sums, tile, at, 0, groups, k);
        add_four_rows<kRows, kStreams, kNibbles>(sums, tile, at + (kNibbles ? 0 : 64), 4, groups,
                                                 k + 4);
        at += kNibbles ? 64 : 128;
        k += 8;
      } while (k < tile.group_size);
      groups += kRows;
    } while (!kNibbles && groups < first + tile.groups_per_sum * kRows);
    ANEEXT_UNROLL for (int i = 0; i < kStreams * kRows * kPanelVecs; ++i) {
      detach(sums[i / kPanelVecs / kRows][i / kPanelVecs % kRows][i % kPanelVecs]);
    }
    ANEEXT_UNROLL for (int s = 0; s < kStreams; ++s) {
      add_to_totals<kRows, kNibbles>(sums[s], tile, tile.panels[s] + header, first,
                                     totals + s * kPanelWidth);
    }
  }
}

template <int kRows, int kStreams = 1>
ANEEXT_INLINE void choose_integer_tile(const IntegerTile& tile, std::int64_t rows,
                                       PanelFormat format, float* totals) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return choose_integer_tile<kRows - 1>(tile, rows, format, totals);
  }
  if (format == PanelFormat::Int4)
    return multiply_integer_tile<kRows, kStreams, true>(tile, totals);
  multiply_integer_tile<kRows, kStreams, false>(tile, totals);
}

ANEEXT_INLINE void store_totals(const Gemm& gemm, const float* totals, Range rows,
                                std::int64_t column) {
  ANEEXT_UNROLL for (std::int64_t v = 0; v < kPanelWidth; v += kLanes) {
    const std::int64_t count = lesser<std::int64_t>(kLanes, gemm.columns - column - v);
    if (count <= 0) return;
    const Vec bias = gemm.bias != nullptr ? load_up_to(gemm.bias + column + v, count) : Vec{};
    for (std::int64_t r = 0; r < rows.size(); ++r) {
      const std::int64_t at = (rows.begin + r) * gemm.result_stride + column + v;
      Vec sum = load(totals + r * kPanelWidth + v) + bias;
      if (gemm.residual != nullptr) sum += load_up_to(gemm.residual + at, count);
      store(gemm.result + at, sum, count);
    }
  }
}

void add_excess(const Levels& levels, const float* row, Range columns, float* result) {
  for (std::int64_t i = 0; i < levels.excess_count; ++i) {
    const Excess& excess = levels.excess[i];
    if (excess.column < columns.begin || excess.column >= columns.end) continue;
    result[excess.column] += (row[excess.row] - levels.zero) * levels.scale * excess.weight;
  }
}

GemmSplit split_integers(const Gemm& gemm, int threads) {
  const std::int64_t panels = pieces_of(gemm.columns, kPanelWidth);
  GemmSplit split = {.row_parts = pieces_of(gemm.rows, kIntegerTaskRows)};
  // Each thread rounds only its own rows, if it has enough to repay reading all the weights.
  if (gemm.rows >= std::int64_t{24} * threads) {
    split.row_parts = pieces_of(split.row_parts, threads) * threads;
  } else {
    const std::int64_t work = (gemm.rows + 3) * gemm.depth * gemm.columns;
    split.column_parts =
        lesser<std::int64_t>(lesser<std::int64_t>(threads, panels), work / (1 << 17) + 1);
  }
  split.tasks = split.row_parts * split.column_parts;
  split.scratch_bytes = pieces_of(gemm.rows, split.row_parts) *
                        pieces_of(gemm.depth, group_size(gemm.panels)) * sizeof(Group);
  return split;
}

void multiply_integers(const Gemm& gemm, const Levels* levels, const GemmSplit& split,
                       std::int64_t task, float* scratch) {
  const Panels& panels = gemm.panels;
  const Range rows = part_of(gemm.rows, gemm.rows, 1, split.row_parts, task / split.column_parts);
  const Range columns = part_of(gemm.columns, pieces_of(gemm.columns, kPanelWidth), kPanelWidth,
                                split.column_parts, task % split.column_parts);
  const std::int64_t size = group_size(panels);
  const std::int64_t count = pieces_of(gemm.depth, size);
  const auto for_each_strip = [&](auto visit) {
    for (std::int64_t row = rows.begin; row < rows.end; row += kIntegerRows) {
      visit(Range{row, lesser(row + kIntegerRows, rows.end)},
            reinterpret_cast<Group*>(scratch) + (row - rows.begin) * count);
    }
  };

  RowCursor cursor(gemm.left, rows.begin);
  for_each_strip([&](Range strip, Group* groups) {
    for (std::int64_t r = 0; r < strip.size(); ++r) {
      if (levels != nullptr) {
        narrow_row(cursor.next(), gemm, *levels, groups + r, strip.size());
      } else {
        (size == 16 ? round_row<16> : round_row<32>)(cursor.next(), gemm, groups + r, strip.size());
      }
    }
  });

  // The strips share the fetching of the next panel.
  const std::int64_t octets = count * size / 8;
  const std::int64_t step =
      pieces_of(panels.panel_bytes, octets * pieces_of(rows.size(), kIntegerRows));
  IntegerTile tile = {.groups = reinterpret_cast<Group*>(scratch),
                      .panels = {},
                      .sums = levels != nullptr ? 1 : count,
                      .sums_per_block = panels.block_rows / size,
                      .groups_per_sum = levels != nullptr ? count : 1,
                      .group_size = size,
                      .half_scales = panels.half_scales,
                      .has_offsets = panels.has_offsets,
                      .has_levels = levels != nullptr,
                      .prefetch = 0,
                      .prefetch_step = static_cast<std::uintptr_t>(step)};
  const auto panel_at = [&](std::int64_t column) {
    return panels.data + column / kPanelWidth * panels.panel_bytes;
  };
  alignas(64) float totals[greater(kIntegerRows, kRowStreams) * kPanelWidth];
  const bool is_streamed = rows.size() == 1 && columns.size() > kPanelWidth;
  const std::int64_t spacing = pieces_of(columns.size(), kRowStreams * kPanelWidth) * kPanelWidth;
  for (std::int64_t column = columns.begin; is_streamed && column < columns.begin + spacing;
       column += kPanelWidth) {
    for (int s = 0; s < kRowStreams; ++s) {
      tile.panels[s] = panel_at(column + s * spacing < columns.end ? column + s * spacing : column);
    }
    choose_integer_tile<1, kRowStreams>(tile, 1, panels.format, totals);
    for (int s = 0; s < kRowStreams && column + s * spacing < columns.end; ++s) {
      store_totals(gemm, totals + s * kPanelWidth, rows, column + s * spacing);
    }
  }
  for (std::int64_t column = columns.begin; !is_streamed && column < columns.end;
       column += kPanelWidth) {
    tile.panels[0] = panel_at(column);
    tile.prefetch = reinterpret_cast<std::uintptr_t>(tile.panels[0]) + panels.panel_bytes;
    for_each_strip([&](Range strip, const Group* groups) {
      tile.groups = groups;
      choose_integer_tile<kIntegerRows>(tile, strip.size(), panels.format, totals);
      store_totals(gemm, totals, strip, column);
      tile.prefetch += step * octets;
    });
  }

  RowCursor again(gemm.left, rows.begin);
  for (std::int64_t row = rows.begin; row < rows.end; ++row) {
    float* const result = gemm.result + row * gemm.result_stride;
    if (levels != nullptr) add_excess(*levels, again.next(), columns, result);
    activate(gemm.activation, result + columns.begin, columns.size());
  }
}

}  // namespace

const IntegerKernels integer_kernels_table = {split_integers, multiply_integers, kSignedCodes,
                                              kPairsSaturate};

}  // namespace aneext::backends::cpu::ANEEXT_ISA
