#include "backends/cpu/simd/gemm.hpp"

// The inner loop of the matrix product: a tile of the result stays in registers over the depth.
namespace aneext::backends::cpu::ANEEXT_ISA {
namespace {

constexpr int kTileUnroll = 4;

template <int kRows>
using Tile = Vec[kRows][kPanelVecs];

template <int kRows, class Element>
ANEEXT_INLINE void add_outer_product(Tile<kRows>& sums, const float* const (&left)[kRows],
                                     std::int64_t k, const Element* right) {
  Vec weights[kPanelVecs];
  ANEEXT_UNROLL for (int v = 0; v < kPanelVecs; ++v) weights[v] = load(right + v * kLanes);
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

template <int kRows, class Element>
[[gnu::noinline]] void multiply_tiles(const Strip& strip) {
  // One or two rows have too few sums to hide the latency of an addition, so they keep several.
  constexpr int kChains = kRows <= 2 && kTileRows > 2 ? kTileUnroll / kRows : 1;
  const std::int64_t stride = strip.right_stride;
  const std::uintptr_t step = strip.prefetch.step;
  for (std::int64_t panel = 0; panel * kPanelWidth < strip.columns; ++panel) {
    const auto* right = reinterpret_cast<const Element*>(strip.right + panel * strip.panel_bytes);
    std::uintptr_t ahead = strip.prefetch.address + panel * strip.prefetch.panel_bytes;
    Tile<kRows> sums[kChains] = {};

    const std::int64_t* run = strip.run_offsets;
    for (std::int64_t rest = strip.depth, start = strip.run_start; rest > 0; start = 0, ++run) {
      const std::int64_t length = lesser(rest, strip.run_length - start);
      rest -= length;
      // The index counts up to zero, which frees a register.
      const float* left[kRows];
      ANEEXT_UNROLL for (int r = 0; r < kRows; ++r) left[r] = strip.rows[r] + *run + start + length;
      std::int64_t k = -length;
      for (; k <= -kTileUnroll; k += kTileUnroll, ahead += step) {
        prefetch(ahead);
        ANEEXT_UNROLL for (int u = 0; u < kTileUnroll; ++u, right += stride) {
          add_outer_product(sums[u % kChains], left, k + u, right);
        }
      }
      for (; k < 0; ++k, right += stride) add_outer_product(sums[0], left, k, right);
    }

    ANEEXT_UNROLL for (int i = kRows * kPanelVecs; i < kChains * kRows * kPanelVecs; ++i) {
      const int r = i / kPanelVecs % kRows;
      sums[0][r][i % kPanelVecs] += sums[i / kPanelVecs / kRows][r][i % kPanelVecs];
    }
    finish_tile<kRows>(strip, sums[0], panel * kPanelWidth);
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
