#include "backends/cpu/microkernels/gemm_tile.hpp"

// The product in fixed point, as `Summation` defines it. A sum is a double that counts units and is
// offset so that its last bit is one unit: each addition then rounds its term, and loses no more.
namespace aneext::backends::cpu::ANEEXT_ISA {
namespace {

constexpr int kSumLanes = kLanes / 2;
using SumVec = double __attribute__((vector_size(8 * kSumLanes)));
using SumBits = std::int64_t __attribute__((vector_size(8 * kSumLanes)));
using SumFloats = float __attribute__((vector_size(4 * kSumLanes)));

constexpr double kSumOffset = 0x1.8p52;
constexpr double kSumUnit = 0x1p-16;
constexpr double kSumLimit = 0x1p31;

// The excess takes a tie away from zero, and is too small to carry any other term across one.
constexpr double kToUnits = (1 + 0x1p-40) / kSumUnit;

constexpr int kFixedTileRows = 4;
constexpr std::int64_t kFixedRows = 48;
constexpr std::int64_t kFixedColumns = 256;
constexpr std::int64_t kFixedDepth = 128;

/// Part of a row of the left operand.
struct FixedRow {
  double units[kFixedDepth];
  double least_factor[kFixedDepth];  ///< A smaller right operand drops the term.
};

struct FixedScratch {
  FixedRow left[kFixedRows];
  double sums[kFixedRows][kFixedColumns];
  float panel[kFixedDepth * kPanelWidth];
};

ANEEXT_INLINE SumVec widen(const float* from) {
  return __builtin_convertvector(load_as<SumFloats>(from), SumVec);
}

ANEEXT_INLINE SumVec magnitude_of(SumVec v) {
  return reinterpret_cast<SumVec>(reinterpret_cast<SumBits>(v) & INT64_MAX);
}

ANEEXT_INLINE SumVec saturated(SumVec sum) {
  const SumVec units = sum - kSumOffset;
  return magnitude_of(units) >= kSumLimit ? units * __builtin_inf() : sum;
}

/// Gives the sum of the magnitudes.
float prepare_row(const Gemm& gemm, const float* row, Range depth, FixedRow& to) {
  float values[kFixedDepth + kLanes];
  const float* from = row + depth.begin;
  if (const std::int64_t* run = gemm.left.run_offsets) {
    const std::int64_t length = gemm.left.run_length;
    std::int64_t place = depth.begin;
    for (; place >= length; place -= length) ++run;
    for (std::int64_t k = 0; k < depth.size(); ++run, place = 0) {
      for (; place < length && k < depth.size(); ++place) values[k++] = row[*run + place];
    }
    from = values;
  }
  Vec reach = {};
  for (std::int64_t k = 0; k < depth.size(); k += kLanes) {
    const Vec x = load_up_to(from + k, depth.size() - k);
    const Vec power = max(from_bits(as_bits(x) & 0x7f800000), splat(0x1p-14F));
    float lanes[2][kLanes];
    store(lanes[0], x);
    // Subnormal right operands count as 2^-14, so a bound of that or less drops none.
    store(lanes[1], select(power >= 0x1p-2F, Vec{}, 0x1p-16F / power));
    ANEEXT_UNROLL for (int lane = 0; lane < kLanes; lane += kSumLanes) {
      const SumVec units = widen(lanes[0] + lane) * kToUnits;
      const SumVec least = widen(lanes[1] + lane);
      __builtin_memcpy(to.units + k + lane, &units, sizeof units);
      __builtin_memcpy(to.least_factor + k + lane, &least, sizeof least);
    }
    reach += abs(x);
  }
  return sum_lanes(reach);
}

const float* panel_as_floats(const Gemm& gemm, std::int64_t column, Range depth, float* scratch) {
  const Panels& panels = gemm.panels;
  if (!gemm.packed) {
    pack_panels(corner(gemm.matrix, depth.begin, column), depth.size(),
                lesser(kPanelWidth, gemm.columns - column), 1, false, scratch);
    return scratch;
  }
  const std::byte* const panel = panels.data + column / kPanelWidth * panels.panel_bytes;
  if (panels.format == PanelFormat::Float) {
    return reinterpret_cast<const float*>(panel) + depth.begin * kPanelWidth;
  }
  if (panels.format == PanelFormat::Half) {
    const Half* const from = reinterpret_cast<const Half*>(panel) + depth.begin * kPanelWidth;
    for (std::int64_t i = 0; i < depth.size() * kPanelWidth; i += kLanes)
      store(scratch + i, load(from + i));
  } else {
    expand_panel(panels, column / kPanelWidth, depth, scratch);
  }
  return scratch;
}

/// Adds to `kLanes` columns of `kRows` rows.
template <int kRows, bool kSaturates>
void add_terms(const FixedRow* left, const float* right, std::int64_t depth, double* sums) {
  SumVec tile[kRows][2];
  ANEEXT_UNROLL for (int r = 0; r < kRows; ++r) {
    tile[r][0] = load_as<SumVec>(sums + r * kFixedColumns);
    tile[r][1] = load_as<SumVec>(sums + r * kFixedColumns + kSumLanes);
  }
  for (std::int64_t k = 0; k < depth; ++k, right += kPanelWidth) {
    const SumVec factors[2] = {widen(right), widen(right + kSumLanes)};
    ANEEXT_UNROLL for (int r = 0; r < kRows; ++r) {
      ANEEXT_UNROLL for (int v = 0; v < 2; ++v) {
        const SumBits dropped = magnitude_of(factors[v]) < left[r].least_factor[k];
        tile[r][v] += left[r].units[k] *
                      reinterpret_cast<SumVec>(reinterpret_cast<SumBits>(factors[v]) & ~dropped);
        if (kSaturates) tile[r][v] = saturated(tile[r][v]);
      }
    }
  }
  ANEEXT_UNROLL for (int r = 0; r < kRows; ++r) {
    ANEEXT_UNROLL for (int v = 0; v < 2; ++v) {
      const SumVec sum = tile[r][v];
      __builtin_memcpy(sums + r * kFixedColumns + v * kSumLanes, &sum, sizeof sum);
    }
  }
}

template <bool kSaturates>
void add_panel(const FixedRow* left, std::int64_t rows, const float* right, std::int64_t columns,
               std::int64_t depth, double* sums) {
  for (std::int64_t row = 0; row < rows;) {
    const bool whole = rows - row >= kFixedTileRows;
    const auto add = whole ? add_terms<kFixedTileRows, kSaturates> : add_terms<1, kSaturates>;
    for (std::int64_t column = 0; column < columns; column += kLanes)
      add(left + row, right + column, depth, sums + row * kFixedColumns + column);
    row += whole ? kFixedTileRows : 1;
  }
}

float largest_in_panel(const float* panel, std::int64_t depth) {
  Vec largest = {};
  for (std::int64_t i = 0; i < depth * kPanelWidth; i += kLanes)
    largest = max(abs(load(panel + i)), largest);
  return max_lanes(largest);
}

void store_sums(const double* sums, const float* bias, std::int64_t count, float* result) {
  for (std::int64_t column = 0; column < count; column += kLanes) {
    float lanes[kLanes];
    store(lanes, bias != nullptr ? load_up_to(bias + column, count - column) : Vec{});
    ANEEXT_UNROLL for (int lane = 0; lane < kLanes; lane += kSumLanes) {
      const SumVec units = saturated(load_as<SumVec>(sums + column + lane)) - kSumOffset;
      const SumVec sum = units * kSumUnit + widen(lanes + lane);
      // Cut short, not rounded, so that it does not become a tie for the rounding to fp16.
      const SumBits cut = reinterpret_cast<SumBits>(sum) & -(std::int64_t{1} << 29);
      const auto floats = __builtin_convertvector(reinterpret_cast<SumVec>(cut), SumFloats);
      __builtin_memcpy(lanes + lane, &floats, sizeof floats);
    }
    store(result + column, load(lanes), lesser<std::int64_t>(kLanes, count - column));
  }
}

GemmSplit split_fixed(const Gemm& gemm, int) {
  const std::int64_t row_parts = greater<std::int64_t>(pieces_of(gemm.rows, kFixedRows), 1);
  const std::int64_t parts = greater<std::int64_t>(pieces_of(gemm.columns, kFixedColumns), 1);
  return {row_parts, parts, row_parts * parts, sizeof(FixedScratch)};
}

void run_fixed(const Gemm& gemm, const GemmSplit& split, std::int64_t task, float* memory) {
  auto& scratch = *reinterpret_cast<FixedScratch*>(memory);
  const std::int64_t first_row = task / split.column_parts * kFixedRows;
  const std::int64_t first_column = task % split.column_parts * kFixedColumns;
  const std::int64_t rows = lesser(kFixedRows, gemm.rows - first_row);
  const std::int64_t columns = lesser(kFixedColumns, gemm.columns - first_column);
  if (rows <= 0 || columns <= 0) return;
  for (std::int64_t r = 0; r < rows; ++r) {
    for (std::int64_t i = 0; i < whole_panels(columns); ++i) scratch.sums[r][i] = kSumOffset;
  }

  // Only where these allow an overflow is each running sum looked at.
  float reach = 0;
  float largest = 0;
  for (std::int64_t k = 0; k < gemm.depth; k += kFixedDepth) {
    const Range depth = {k, lesser(k + kFixedDepth, gemm.depth)};
    RowCursor cursor(gemm.left, first_row);
    float widest = 0;
    for (std::int64_t r = 0; r < rows; ++r)
      widest = greater(widest, prepare_row(gemm, cursor.next(), depth, scratch.left[r]));
    reach += widest;
    for (std::int64_t column = 0; column < columns; column += kPanelWidth) {
      const float* const panel = panel_as_floats(gemm, first_column + column, depth, scratch.panel);
      if (gemm.summation == Summation::Saturating)
        largest = greater(largest, largest_in_panel(panel, depth.size()));
      const auto add =
          reach * largest > 0.99 * kSumLimit * kSumUnit ? add_panel<true> : add_panel<false>;
      add(scratch.left, rows, panel, lesser(kPanelWidth, columns - column), depth.size(),
          scratch.sums[0] + column);
    }
  }
  for (std::int64_t r = 0; r < rows; ++r) {
    store_sums(scratch.sums[r], gemm.bias != nullptr ? gemm.bias + first_column : nullptr, columns,
               gemm.result + (first_row + r) * gemm.result_stride + first_column);
  }
}

}  // namespace

const GemmKernels fixed_gemm_kernels_table = {split_fixed, run_fixed, pack_panels};

}  // namespace aneext::backends::cpu::ANEEXT_ISA
