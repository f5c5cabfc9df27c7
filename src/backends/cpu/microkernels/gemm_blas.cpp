#include "backends/cpu/blas.hpp"
#include "backends/cpu/microkernels/gemm_tile.hpp"
#include "backends/cpu/microkernels/math.hpp"

// The matrix product through BLAS, which takes only plain floats. The weights stay in their panels,
// and are expanded a block at a time.
namespace aneext::backends::cpu::ANEEXT_ISA {
namespace {

constexpr std::int64_t kBlasRows = 512;
constexpr std::int64_t kBlasDepth = 512;
constexpr std::int64_t kBlasColumns = 512;

/// Sizes in floats.
struct BlasScratch {
  std::int64_t panel;
  std::int64_t right;
  std::int64_t left;
};

bool has_plain_rows(const Gemm& gemm) {
  const Rows& left = gemm.left;
  return left.inner_sizes[0] * left.inner_sizes[1] * left.inner_sizes[2] == 1 &&
         (left.run_length == 0 || left.run_length == gemm.depth) && left.stride >= gemm.depth &&
         left.stride <= INT32_MAX;
}

BlasScratch blas_scratch(const Gemm& gemm) {
  const std::int64_t depth = lesser(kBlasDepth, whole_panels(gemm.depth));
  return {depth * kPanelWidth, depth * lesser(kBlasColumns, whole_panels(gemm.columns)),
          has_plain_rows(gemm) ? 0 : depth * lesser(kBlasRows, gemm.rows)};
}

template <class Element>
void copy_panel(const Element* from, std::int64_t rows, float* to, std::int64_t stride) {
  for (std::int64_t k = 0; k < rows; ++k, from += kPanelWidth, to += stride) {
    ANEEXT_UNROLL for (int i = 0; i < kPanelWidth; i += kLanes) store(to + i, load(from + i));
  }
}

BlasMatrix expand_block(const Gemm& gemm, Range depth, Range columns, float* panel, float* to) {
  const std::int64_t stride = whole_panels(columns.size());
  const PanelFormat format = gemm.panels.format;
  for (std::int64_t column = columns.begin; column < columns.end; column += kPanelWidth) {
    const void* from = panel;
    if (!gemm.packed) {
      pack_panels(corner(gemm.matrix, depth.begin, column), depth.size(),
                  lesser(kPanelWidth, columns.end - column), 1, false, panel);
    } else if (format == PanelFormat::Float || format == PanelFormat::Half) {
      from = gemm.panels.data + column / kPanelWidth * gemm.panels.panel_bytes +
             depth.begin * kPanelWidth * (format == PanelFormat::Half ? 2 : 4);
    } else {
      expand_panel(gemm.panels, column / kPanelWidth, depth, panel);
    }
    float* const first = to + (column - columns.begin);
    if (gemm.packed && format == PanelFormat::Half) {
      copy_panel(static_cast<const Half*>(from), depth.size(), first, stride);
    } else {
      copy_panel(static_cast<const float*>(from), depth.size(), first, stride);
    }
  }
  return {to, stride};
}

BlasMatrix gather_rows(const Gemm& gemm, Range rows, Range depth, float* to) {
  const Rows& left = gemm.left;
  const std::int64_t length = left.run_offsets != nullptr ? left.run_length : gemm.depth;
  const auto offset_of = [&](std::int64_t k) {
    return (left.run_offsets != nullptr ? left.run_offsets[k / length] : 0) + k % length;
  };
  RowCursor cursor(left, rows.begin);
  if (has_plain_rows(gemm)) return {cursor.next() + offset_of(depth.begin), left.stride};
  for (std::int64_t r = 0; r < rows.size(); ++r) {
    const float* const row = cursor.next();
    for (std::int64_t k = depth.begin, count = 0; k < depth.end; k += count) {
      count = lesser(depth.end - k, length - k % length);
      __builtin_memcpy(to + r * depth.size() + (k - depth.begin), row + offset_of(k),
                       count * sizeof(float));
    }
  }
  return {to, depth.size()};
}

void write_addends(const Gemm& gemm, Range rows, Range columns) {
  for (std::int64_t row = rows.begin; row < rows.end; ++row) {
    for (std::int64_t column = columns.begin; column < columns.end; column += kLanes) {
      const std::int64_t count = lesser<std::int64_t>(kLanes, columns.end - column);
      const std::int64_t at = row * gemm.result_stride + column;
      Vec sum = gemm.bias != nullptr ? load_up_to(gemm.bias + column, count) : Vec{};
      if (gemm.residual != nullptr) sum += load_up_to(gemm.residual + at, count);
      store(gemm.result + at, sum, count);
    }
  }
}

GemmSplit split_for_blas(const Gemm& gemm, int threads) {
  const BlasScratch sizes = blas_scratch(gemm);
  const std::int64_t row_parts = pieces_of(gemm.rows, kBlasRows);
  const std::int64_t column_parts =
      lesser(pieces_of(threads, row_parts), pieces_of(gemm.columns, 128));
  return {row_parts, column_parts, row_parts * column_parts,
          static_cast<std::size_t>(sizes.panel + sizes.right + sizes.left) * sizeof(float)};
}

void run_blas(const Gemm& gemm, const GemmSplit& split, std::int64_t task, float* scratch) {
  const Range rows = part_of(gemm.rows, gemm.rows, 1, split.row_parts, task / split.column_parts);
  const Range columns = part_of(gemm.columns, pieces_of(gemm.columns, kPanelWidth), kPanelWidth,
                                split.column_parts, task % split.column_parts);
  const BlasScratch sizes = blas_scratch(gemm);
  const bool has_addends = gemm.bias != nullptr || gemm.residual != nullptr;
  if (has_addends) write_addends(gemm, rows, columns);
  float* const result = gemm.result + rows.begin * gemm.result_stride;
  for (std::int64_t k = 0; k < gemm.depth; k += kBlasDepth) {
    const Range depth = {k, lesser(k + kBlasDepth, gemm.depth)};
    const BlasMatrix left = gather_rows(gemm, rows, depth, scratch + sizes.panel + sizes.right);
    for (std::int64_t column = columns.begin; column < columns.end; column += kBlasColumns) {
      const Range block = {column, lesser(column + kBlasColumns, columns.end)};
      const BlasMatrix right = expand_block(gemm, depth, block, scratch, scratch + sizes.panel);
      blas_multiply(rows.size(), block.size(), depth.size(), left, right, has_addends || k > 0,
                    result + column, gemm.result_stride);
    }
  }
  activate(gemm.activation, result + columns.begin, columns.size(), rows.size(),
           gemm.result_stride);
}

}  // namespace

const GemmKernels blas_gemm_kernels_table = {split_for_blas, run_blas, pack_panels};

}  // namespace aneext::backends::cpu::ANEEXT_ISA
