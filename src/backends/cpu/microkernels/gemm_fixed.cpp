#include "backends/cpu/microkernels/fixed_point.hpp"
#include "backends/cpu/microkernels/gemm_tile.hpp"

// The product in fixed point. The left operand is the one that is a hair too large. A block of
// terms that cannot grow large is first summed in floats, offset in the same way, at twice the
// speed.
namespace aneext::backends::cpu::ANEEXT_ISA {
namespace {

constexpr float kShortSumLimit = 31;
constexpr float kShortSumOffset = 0x1.8p23F;

constexpr int kFixedTileRows = 4;
constexpr std::int64_t kFixedRows = 48;
constexpr std::int64_t kFixedColumns = 256;
constexpr std::int64_t kFixedDepth = 128;

/// Part of a row of the left operand.
template <class Number>
struct FixedRow {
  Number units[kFixedDepth];
  Number least_factor[kFixedDepth];  ///< A smaller right operand drops the term.
};

struct FixedScratch {
  FixedRow<float> left[kFixedRows];
  FixedRow<double> wide_left[kFixedRows];
  double sums[kFixedRows][kFixedColumns];
  float panel[kFixedDepth * kPanelWidth];
};

ANEEXT_INLINE void store_wide(double* to, SumVec v) { __builtin_memcpy(to, &v, sizeof v); }

/// Gives the sum of the squares.
float prepare_row(const Rows& left, const float* row, Range depth, FixedRow<float>& to) {
  const float* from = row + depth.begin;
  if (left.run_offsets != nullptr) {
    const std::int64_t* run = left.run_offsets + depth.begin / left.run_length;
    std::int64_t place = depth.begin % left.run_length;
    for (std::int64_t k = 0; k < depth.size(); ++run, place = 0) {
      const std::int64_t end = lesser(left.run_length, place + depth.size() - k);
      while (place < end) to.units[k++] = row[*run + place++];
    }
    from = to.units;
  }
  Vec squares = {};
  for (std::int64_t k = 0; k < depth.size(); k += kLanes) {
    const Vec x = load_up_to(from + k, depth.size() - k);
    const Vec power = power_of(x);
    const IVec hair = (x != 0) & (power < __builtin_inff()) & 1;
    store(to.units + k, from_bits(as_bits(x / kSumUnit) | hair));
    // Subnormal right operands count as 2^-14, so a bound of that or less drops none.
    store(to.least_factor + k, select(power >= 0x1p-2F, Vec{}, kSumUnit / power));
    squares = fma(x, x, squares);
  }
  return sum_lanes(squares);
}

// A float's last bit would be worth several units of a large term, so a finer hair replaces it.
void widen_row(const FixedRow<float>& from, std::int64_t depth, FixedRow<double>& to) {
  for (std::int64_t k = 0; k < depth; k += kSumLanes) {
    const SumBits exact =
        reinterpret_cast<SumBits>(widen(from.units + k)) & -(std::int64_t{1} << 30);
    store_wide(to.units + k, reinterpret_cast<SumVec>(exact) * kHairLarger);
    store_wide(to.least_factor + k, widen(from.least_factor + k));
  }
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

/// The largest sum of squares of a column.
float largest_squares(const float* panel, std::int64_t depth) {
  Vec squares[2][kPanelVecs] = {};
  for (std::int64_t k = 0; k < depth; k += 2) {
    ANEEXT_UNROLL for (int row = 0; row < 2; ++row) {
      ANEEXT_UNROLL for (int v = 0; v < kPanelVecs; ++v) {
        const Vec factor =
            k + row < depth ? load(panel + (k + row) * kPanelWidth + v * kLanes) : Vec{};
        squares[row][v] = fma(factor, factor, squares[row][v]);
      }
    }
  }
  Vec largest = {};
  ANEEXT_UNROLL for (int v = 0; v < kPanelVecs; ++v) largest =
      max(squares[0][v] + squares[1][v], largest);
  return max_lanes(largest);
}

/// Adds to two vectors of columns in each of `kRows` rows.
template <int kRows, bool>
void add_terms(const FixedRow<float>* left, const float* right, std::int64_t depth, double* sums) {
  Vec tile[kRows][2];
  ANEEXT_UNROLL for (int r = 0; r < kRows; ++r) tile[r][0] = tile[r][1] = splat(kShortSumOffset);
  for (std::int64_t k = 0; k < depth; ++k, right += kPanelWidth) {
    const Vec factors[2] = {load(right), load(right + kLanes)};
    ANEEXT_UNROLL for (int r = 0; r < kRows; ++r) {
      const IVec least = as_bits(splat(left[r].least_factor[k]));
      ANEEXT_UNROLL for (int v = 0; v < 2; ++v) {
        const Vec kept = from_bits(as_bits(factors[v]) & ~(as_bits(abs(factors[v])) < least));
        tile[r][v] = fma(splat(left[r].units[k]), kept, tile[r][v]);
      }
    }
  }
  ANEEXT_UNROLL for (int r = 0; r < kRows; ++r, sums += kFixedColumns) {
    float units[2 * kLanes];
    store(units, tile[r][0] - kShortSumOffset);
    store(units + kLanes, tile[r][1] - kShortSumOffset);
    ANEEXT_UNROLL for (int i = 0; i < 2 * kLanes; i += kSumLanes)
        store_wide(sums + i, load_as<SumVec>(sums + i) + widen(units + i));
  }
}

template <int kRows, bool kSaturates>
void add_terms(const FixedRow<double>* left, const float* right, std::int64_t depth, double* sums) {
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
    store_wide(sums + r * kFixedColumns, tile[r][0]);
    store_wide(sums + r * kFixedColumns + kSumLanes, tile[r][1]);
  }
}

template <bool kSaturates, class Number>
void add_panel(const FixedRow<Number>* left, std::int64_t rows, const float* right,
               std::int64_t columns, std::int64_t depth, double* sums) {
  constexpr std::int64_t kTileColumns = 2 * sizeof(Vec) / sizeof(Number);
  for (std::int64_t column = 0; column < columns; column += kTileColumns) {
    double* const first = sums + column;
    std::int64_t row = 0;
    for (; row + kFixedTileRows <= rows; row += kFixedTileRows)
      add_terms<kFixedTileRows, kSaturates>(left + row, right + column, depth,
                                            first + row * kFixedColumns);
    for (; row < rows; ++row)
      add_terms<1, kSaturates>(left + row, right + column, depth, first + row * kFixedColumns);
  }
}

void store_sums(const double* sums, const float* bias, std::int64_t count, float* result) {
  for (std::int64_t column = 0; column < count; column += kLanes) {
    const FixedSums some{
        {load_as<SumVec>(sums + column), load_as<SumVec>(sums + column + kSumLanes)}};
    store(result + column,
          some.plus(bias != nullptr ? load_up_to(bias + column, count - column) : Vec{}),
          lesser<std::int64_t>(kLanes, count - column));
  }
}

/// Adds the terms of part of the depth. `reach` bounds the running sums, before and after.
void add_block(const Gemm& gemm, Range rows, Range columns, Range depth, float& reach,
               FixedScratch& scratch) {
  RowCursor cursor(gemm.left, rows.begin);
  float squares = 0;
  for (std::int64_t r = 0; r < rows.size(); ++r)
    squares = greater(squares, prepare_row(gemm.left, cursor.next(), depth, scratch.left[r]));

  const float before = reach;
  bool is_widened = false;
  for (std::int64_t column = columns.begin; column < columns.end; column += kPanelWidth) {
    const float* const panel = panel_as_floats(gemm, column, depth, scratch.panel);
    const std::int64_t width = lesser(kPanelWidth, columns.end - column);
    double* const sums = scratch.sums[0] + (column - columns.begin);
    // By the Cauchy-Schwarz inequality. The small addends keep an infinity from meeting a 0.
    const float growth =
        __builtin_sqrtf((squares + 0x1p-40F) * (largest_squares(panel, depth.size()) + 0x1p-40F));
    reach = greater(reach, before + growth);
    const bool may_saturate = gemm.summation == Summation::Saturating && reach > 0.99F * kSumLimit;
    if (growth < kShortSumLimit && !may_saturate) {
      add_panel<false>(scratch.left, rows.size(), panel, width, depth.size(), sums);
      continue;
    }
    for (std::int64_t r = 0; r < rows.size() && !is_widened; ++r)
      widen_row(scratch.left[r], depth.size(), scratch.wide_left[r]);
    is_widened = true;
    const auto add = may_saturate ? add_panel<true, double> : add_panel<false, double>;
    add(scratch.wide_left, rows.size(), panel, width, depth.size(), sums);
  }
}

GemmSplit split_fixed(const Gemm& gemm, int) {
  const std::int64_t row_parts = greater<std::int64_t>(pieces_of(gemm.rows, kFixedRows), 1);
  const std::int64_t parts = greater<std::int64_t>(pieces_of(gemm.columns, kFixedColumns), 1);
  return {row_parts, parts, row_parts * parts, sizeof(FixedScratch)};
}

void run_fixed(const Gemm& gemm, const GemmSplit& split, std::int64_t task, float* memory) {
  auto& scratch = *reinterpret_cast<FixedScratch*>(memory);
  const std::int64_t row = task / split.column_parts * kFixedRows;
  const std::int64_t column = task % split.column_parts * kFixedColumns;
  const Range rows = {row, lesser(row + kFixedRows, gemm.rows)};
  const Range columns = {column, lesser(column + kFixedColumns, gemm.columns)};
  if (rows.size() <= 0 || columns.size() <= 0) return;
  for (std::int64_t r = 0; r < rows.size(); ++r) {
    for (std::int64_t i = 0; i < whole_panels(columns.size()); ++i) scratch.sums[r][i] = kSumOffset;
  }
  float reach = 0;
  for (std::int64_t k = 0; k < gemm.depth; k += kFixedDepth)
    add_block(gemm, rows, columns, {k, lesser(k + kFixedDepth, gemm.depth)}, reach, scratch);
  for (std::int64_t r = 0; r < rows.size(); ++r) {
    store_sums(scratch.sums[r], gemm.bias != nullptr ? gemm.bias + column : nullptr, columns.size(),
               gemm.result + (row + r) * gemm.result_stride + column);
  }
}

}  // namespace

const GemmKernels fixed_gemm_kernels_table = {split_fixed, run_fixed, pack_panels};

}  // namespace aneext::backends::cpu::ANEEXT_ISA
