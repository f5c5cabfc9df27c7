#include "backends/cpu/microkernels/gemm_tile.hpp"

#include "backends/cpu/microkernels/math.hpp"

// The inner loop of the matrix product: a tile of the result stays in registers over the depth.
namespace aneext::backends::cpu::ANEEXT_ISA {
namespace {

/// Also moves `right` on to its next row. The sums lie by row.
template <int kRows, int kVecs, class Element>
ANEEXT_INLINE void add_outer_product(Vec (&sums)[kRows * kVecs], const float* const (&left)[kRows],
                                     std::int64_t k, const Element*& right, std::int64_t stride) {
  Vec weights[kVecs];
  ANEEXT_UNROLL for (int v = 0; v < kVecs; ++v) weights[v] = load(right + v * kLanes);
  right += stride;
  ANEEXT_UNROLL for (int r = 0; r < kRows; ++r) {
    const Vec x = splat(left[r][k]);
    ANEEXT_UNROLL for (int v = 0; v < kVecs; ++v) {
      sums[r * kVecs + v] = accumulate(x, weights[v], sums[r * kVecs + v]);
    }
  }
}

[[gnu::noinline]] void finish_edge_tile(const Strip& strip, const Vec* sums, int rows, int vecs,
                                        std::int64_t column) {
  for (std::int64_t r = 0; r < rows; ++r) {
    for (std::int64_t v = 0; column + v * kLanes < strip.columns; ++v) {
      const std::int64_t first = column + v * kLanes;
      const std::int64_t count = lesser<std::int64_t>(kLanes, strip.columns - first);
      const std::int64_t at = r * strip.result_stride + first;
      Vec sum[1] = {sums[r * vecs + v]};
      if (strip.bias != nullptr) sum[0] += load(strip.bias + first, count);
      if (strip.addend != nullptr) sum[0] += load(strip.addend + at, count);
      clamp_all(strip.clamp, sum);
      store(strip.result + at, sum[0], count);
    }
  }
}

template <int kRows, int kVecs>
ANEEXT_INLINE void finish_tile(const Strip& strip, Vec (&sums)[kRows * kVecs],
                               std::int64_t column) {
  constexpr int kSums = kRows * kVecs;
  if (column + std::int64_t{kVecs} * kLanes > strip.columns) {
    Vec spilled[kSums];
    ANEEXT_UNROLL for (int i = 0; i < kSums; ++i) spilled[i] = sums[i];
    return finish_edge_tile(strip, spilled, kRows, kVecs, column);
  }
  const auto at = [&, stride = strip.result_stride](int i) {
    return i / kVecs * stride + i % kVecs * kLanes;
  };
  if (strip.bias != nullptr) {
    const float* const bias = strip.bias + column;
    ANEEXT_UNROLL for (int i = 0; i < kSums; ++i) sums[i] += load(bias + i % kVecs * kLanes);
  }
  if (strip.addend != nullptr) {
    const float* const addend = strip.addend + column;
    ANEEXT_UNROLL for (int i = 0; i < kSums; ++i) sums[i] += load(addend + at(i));
  }
  clamp_all(strip.clamp, sums);
  float* const result = strip.result + column;
  ANEEXT_UNROLL for (int i = 0; i < kSums; ++i) store(result + at(i), sums[i]);
}

/// The panels that a strip works on at once. With few rows, one panel has too few sums to hide the
/// latency of an addition, and one stream of weights gets only part of the memory's bandwidth.
constexpr int streams_for(int rows) {
  if (kTileRows <= 2 || rows > 2) return 1;
  return rows == 1 ? 4 : 2;
}

/// For the panels from `begin` up to `panels`, and `kVecs` of each one's vectors.
template <int kRows, int kVecs, class Element>
[[gnu::noinline]] void multiply_tiles(const Strip& strip, std::int64_t begin, std::int64_t panels) {
  constexpr int kStreams = streams_for(kRows);
  constexpr int kUnroll = kStreams > 1 ? 2 : 4;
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

  for (std::int64_t first = begin; first < spacing; ++first) {
    const Element* right[kStreams];
    ANEEXT_UNROLL for (int s = 0; s < kStreams; ++s) {
      const std::int64_t panel = first + s * spacing < panels ? first + s * spacing : first;
      right[s] = reinterpret_cast<const Element*>(strip.right + panel * strip.panel_bytes);
    }
    std::uintptr_t next_block = strip.next_block.address + first * strip.next_block.panel_bytes;
    std::uintptr_t next_rows = strip.next_rows.address + first * strip.next_rows.panel_bytes;
    Vec sums[kStreams][kRows * kVecs] = {};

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
          add_outer_product<kRows, kVecs>(sums[i % kStreams], left, k + i / kStreams,
                                          right[i % kStreams], stride);
        }
      }
      for (; k < 0; ++k) {
        ANEEXT_UNROLL for (int s = 0; s < kStreams; ++s) {
          add_outer_product<kRows, kVecs>(sums[s], left, k, right[s], stride);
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
      if (panel < panels) finish_tile<kRows, kVecs>(strip, sums[s], panel * kPanelWidth);
    }
  }
}

template <int kRows>
ANEEXT_INLINE void choose_tiles(const Strip& strip, std::int64_t rows) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return choose_tiles<kRows - 1>(strip, rows);
  }
  std::int64_t panels = pieces_of(strip.columns, kPanelWidth);
  if constexpr (kRows > kStridedRows) {
    constexpr int kHalf = kPanelVecs / 2;
    if (panels * kPanelWidth - strip.columns >= kPanelWidth / 2) {
      (strip.half ? multiply_tiles<kRows, kHalf, Half>
                  : multiply_tiles<kRows, kHalf, float>)(strip, panels - 1, panels);
      --panels;
    }
  }
  (strip.half ? multiply_tiles<kRows, kPanelVecs, Half>
              : multiply_tiles<kRows, kPanelVecs, float>)(strip, 0, panels);
}

}  // namespace

void multiply_strip(const Strip& strip, std::int64_t rows) { choose_tiles<kTileRows>(strip, rows); }

}  // namespace aneext::backends::cpu::ANEEXT_ISA
