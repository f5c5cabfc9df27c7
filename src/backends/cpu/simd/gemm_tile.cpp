#include "backends/cpu/simd/gemm.hpp"

// The inner loop of the matrix product: a tile of the result stays in registers over the depth.
namespace aneext::backends::cpu::ANEEXT_ISA {
namespace {

template <int kRows>
using Tile = Vec[kRows][kPanelVecs];

/// Also moves `right` on to its next row.
template <int kRows, class Element>
ANEEXT_INLINE void add_outer_product(Tile<kRows>& sums, const float* const (&left)[kRows],
                                     std::int64_t k, const Element*& right, std::int64_t stride) {
  Vec weights[kPanelVecs];
  ANEEXT_UNROLL for (int v = 0; v < kPanelVecs; ++v) weights[v] = load(right + v * kLanes);
  right += stride;
  ANEEXT_UNROLL for (int r = 0; r < kRows; ++r) {
    const Vec x = splat(left[r][k]);
    ANEEXT_UNROLL for (int v = 0; v < kPanelVecs; ++v) sums[r][v] = fma(x, weights[v], sums[r][v]);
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
  const std::int64_t stride = strip.right_stride;
  const std::uintptr_t step = strip.prefetch.step;
  for (std::int64_t first = 0; first < spacing; ++first) {
    const Element* right[kStreams];
    ANEEXT_UNROLL for (int s = 0; s < kStreams; ++s) {
      const std::int64_t panel = first + s * spacing < panels ? first + s * spacing : first;
      right[s] = reinterpret_cast<const Element*>(strip.right + panel * strip.panel_bytes);
    }
    std::uintptr_t ahead = strip.prefetch.address + first * strip.prefetch.panel_bytes;
    Tile<kRows> sums[kStreams] = {};

    const std::int64_t* run = strip.run_offsets;
    for (std::int64_t rest = strip.depth, start = strip.run_start; rest > 0; start = 0, ++run) {
      const std::int64_t length = lesser(rest, strip.run_length - start);
      rest -= length;
      // The index counts up to zero, which frees a register.
      const float* left[kRows];
      ANEEXT_UNROLL for (int r = 0; r < kRows; ++r) left[r] = strip.rows[r] + *run + start + length;
      std::int64_t k = -length;
      for (; k <= -kUnroll; k += kUnroll, ahead += step) {
        if constexpr (kStreams == 1) prefetch(ahead);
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
  strip.half ? multiply_tiles<kRows, Half>(strip) : multiply_tiles<kRows, float>(strip);
}

}  // namespace

void multiply_strip(const Strip& strip, std::int64_t rows) { choose_tiles<kTileRows>(strip, rows); }

}  // namespace aneext::backends::cpu::ANEEXT_ISA
