#include "backends/cpu/microkernels/gemm_tile.hpp"

// The inner loop of the matrix product: a tile of the result stays in registers over the depth.
namespace aneext::backends::cpu::ANEEXT_ISA {
namespace {

template <int kRows>
using Tile = Vec[kRows][kPanelVecs];

/// Left to itself, GCC reorders these and moves their results, and so spills sums from AVX2's 16
/// registers.
ANEEXT_INLINE Vec accumulate(Vec x, Vec weight, Vec sum) {
#if defined(ANEEXT_ISA_AVX2) && !defined(__clang__)
  __asm__ volatile("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(x), "x"(weight));
  return sum;
#else
  return fma(x, weight, sum);
#endif
}

/// Also moves `right` on to its next row.
template <int kRows, class Element>
ANEEXT_INLINE void add_outer_product(Tile<kRows>& sums, const float* const (&left)[kRows],
                                     std::int64_t k, const Element*& right, std::int64_t stride) {
  Vec weights[kPanelVecs];
  ANEEXT_UNROLL for (int v = 0; v < kPanelVecs; ++v) weights[v] = load(right + v * kLanes);
  right += stride;
  ANEEXT_UNROLL for (int r = 0; r < kRows; ++r) {
    const Vec x = splat(left[r][k]);
    ANEEXT_UNROLL for (int v = 0; v < kPanelVecs; ++v) {
      sums[r][v] = accumulate(x, weights[v], sums[r][v]);
    }
  }
}

[[gnu::noinline]] void finish_edge_tile(const Strip& strip, const Vec* sums, int rows,
                                        std::int64_t column) {
  for (std::int64_t r = 0; r < rows; ++r) {
    for (std::int64_t v = 0; column + v * kLanes < strip.columns; ++v) {
      const std::int64_t first = column + v * kLanes;
      const std::int64_t count = lesser<std::int64_t>(kLanes, strip.columns - first);
      const std::int64_t at = r * strip.result_stride + first;
      Vec sum = sums[r * kPanelVecs + v];
      if (strip.bias != nullptr) sum += load(strip.bias + first, count);
      if (strip.addend != nullptr) sum += load(strip.addend + at, count);
      store(strip.result + at, strip.relu ? max(Vec{}, sum) : sum, count);
    }
  }
}

template <int kRows>
ANEEXT_INLINE void finish_tile(const Strip& strip, Tile<kRows>& sums, std::int64_t column) {
  constexpr int kVecs = kRows * kPanelVecs;
  const auto sum = [&](int i) -> Vec& { return sums[i / kPanelVecs][i % kPanelVecs]; };
  if (column + kPanelWidth > strip.columns) {
    Vec spilled[kVecs];
    ANEEXT_UNROLL for (int i = 0; i < kVecs; ++i) spilled[i] = sum(i);
    return finish_edge_tile(strip, spilled, kRows, column);
  }
  const auto at = [&, stride = strip.result_stride](int i) {
    return i / kPanelVecs * stride + i % kPanelVecs * kLanes;
  };
  if (strip.bias != nullptr) {
    const float* const bias = strip.bias + column;
    ANEEXT_UNROLL for (int i = 0; i < kVecs; ++i) sum(i) += load(bias + i % kPanelVecs * kLanes);
  }
  if (strip.addend != nullptr) {
    const float* const addend = strip.addend + column;
    ANEEXT_UNROLL for (int i = 0; i < kVecs; ++i) sum(i) += load(addend + at(i));
  }
  if (strip.relu) {
    ANEEXT_UNROLL for (int i = 0; i < kVecs; ++i) sum(i) = max(Vec{}, sum(i));
  }
  float* const result = strip.result + column;
  ANEEXT_UNROLL for (int i = 0; i < kVecs; ++i) store(result + at(i), sum(i));
}

/// The panels that a strip works on at once. With few rows, one panel has too few sums to hide the
/// latency of an addition, and one stream of weights gets only part of the memory's bandwidth.
constexpr int streams_for(int rows) {
  if (kTileRows <= 2 || rows > 2) return 1;
  return rows == 1 ? 4 : 2;
}

template <int kRows, class Element>
[[gnu::noinline]] void multiply_tiles(const Strip& strip) {
  constexpr int kStreams = streams_for(kRows);
  constexpr int kUnroll = kStreams > 1 ? 2 : 4;
  const std::int64_t panels = pieces_of(strip.columns, kPanelWidth);
  const std::int64_t spacing = pieces_of(panels, kStreams);
  const std::int64_t stride = kRows > kStridedRows ? kPanelWidth : strip.right_stride;
  const std::uintptr_t block_step = strip.next_block.step;
  const std::uintptr_t rows_step = strip.next_rows.step;
  const std::int64_t depth = strip.depth;
  const std::int64_t first_length = lesser(depth, strip.run_length - strip.run_start);
  const float* first_ends[kRows];
  ANEEXT_UNROLL for (int r = 0; r < kRows; ++r) {
    first_ends[r] = strip.rows[r] + *strip.run_offsets + strip.run_start + first_length;
  }

  for (std::int64_t first = 0; first < spacing; ++first) {
    const Element* right[kStreams];
    ANEEXT_UNROLL for (int s = 0; s < kStreams; ++s) {
      const std::int64_t panel = first + s * spacing < panels ? first + s * spacing : first;
      right[s] = reinterpret_cast<const Element*>(strip.right + panel * strip.panel_bytes);
    }
    std::uintptr_t next_block = strip.next_block.address + first * strip.next_block.panel_bytes;
    std::uintptr_t next_rows = strip.next_rows.address + first * strip.next_rows.panel_bytes;
    Tile<kRows> sums[kStreams] = {};

    const std::int64_t* run = strip.run_offsets;
    std::int64_t rest = depth;
    std::int64_t length = first_length;
    // The index counts up to zero, which frees a register.
    const float* left[kRows];
    ANEEXT_UNROLL for (int r = 0; r < kRows; ++r) left[r] = first_ends[r];
    while (true) {
      std::int64_t k = -length;
      for (; k <= -kUnroll; k += kUnroll, next_block += block_step, next_rows += rows_step) {
        if constexpr (kStreams == 1) {
          prefetch(next_block);
          prefetch(next_rows);
        }
        ANEEXT_UNROLL for (int i = 0; i < kUnroll * kStreams; ++i) {
          add_outer_product(sums[i % kStreams], left, k + i / kStreams, right[i % kStreams],
                            stride);
        }
      }
      for (; k < 0; ++k) {
        ANEEXT_UNROLL for (int s = 0; s < kStreams; ++s) {
          add_outer_product(sums[s], left, k, right[s], stride);
        }
      }
      rest -= length;
      if (rest == 0) break;
      length = lesser(rest, strip.run_length);
      ++run;
      ANEEXT_UNROLL for (int r = 0; r < kRows; ++r) left[r] = strip.rows[r] + *run + length;
    }

    ANEEXT_UNROLL for (int s = 0; s < kStreams; ++s) {
      const std::int64_t panel = first + s * spacing;
      if (panel < panels) finish_tile<kRows>(strip, sums[s], panel * kPanelWidth);
    }
  }
}

template <int kRows>
ANEEXT_INLINE void choose_tiles(const Strip& strip, std::int64_t rows) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return choose_tiles<kRows - 1>(strip, rows);
  }
  (strip.half ? multiply_tiles<kRows, Half> : multiply_tiles<kRows, float>)(strip);
}

}  // namespace

void multiply_strip(const Strip& strip, std::int64_t rows) { choose_tiles<kTileRows>(strip, rows); }

}  // namespace aneext::backends::cpu::ANEEXT_ISA
