#include "backends/cpu/microkernels/gemm_tile.hpp"

#include "backends/cpu/microkernels/math.hpp"

// Cuts a product into blocks of the right operand that stay in the second-level cache, while strips
// of the left operand pass over them. The left operand is never copied.
namespace aneext::backends::cpu::ANEEXT_ISA {
namespace {

constexpr std::int64_t kBlockBytes = std::int64_t{160} << 10;
constexpr std::int64_t kMinBlockPanels = 2;
constexpr std::int64_t kTaskRows = 384;
constexpr std::int64_t kTasksPerThread = 8;

/// The multiply-adds that repay handing a task to another thread.
constexpr double kMinTaskWork = 1 << 17;

/// How the right operand reaches the arithmetic.
enum class Route : std::uint8_t {
  Direct,         ///< Panels of floats or halves, as they are.
  InPlace,        ///< Too few rows to repay packing a matrix whose rows are contiguous.
  Copied,         ///< Each block is packed or expanded into scratch.
  RowTransposed,  ///< A row at a time, as dot products.
  RowCompressed,  ///< A row at a time, expanding weights in registers.
};

Route route_of(const Gemm& gemm) {
  if (gemm.packed) {
    const PanelFormat format = gemm.panels.format;
    if (format == PanelFormat::Float || format == PanelFormat::Half) return Route::Direct;
    return gemm.rows <= 2 ? Route::RowCompressed : Route::Copied;
  }
  const bool narrow = gemm.rows <= kStridedRows || gemm.columns <= 2;
  if (narrow && gemm.matrix.depth_stride == 1) return Route::RowTransposed;
  return gemm.rows <= kStridedRows && gemm.matrix.column_stride == 1 ? Route::InPlace
                                                                     : Route::Copied;
}

struct Blocking {
  std::int64_t depth;
  std::int64_t columns;
};

Blocking blocking_of(const Gemm& gemm, Route route) {
  // A single strip reads each weight once, so nothing is gained by keeping a block in the cache.
  if (route == Route::Direct && gemm.rows <= kTileRows) {
    return {gemm.depth + 1, whole_panels(gemm.columns)};
  }
  const bool half = route == Route::Direct && gemm.panels.format == PanelFormat::Half;
  const std::int64_t row_bytes = kPanelWidth * (half ? 2 : 4);
  std::int64_t most = kBlockBytes / kMinBlockPanels / row_bytes;
  // Rows that lie far apart are read a few at a time, each as a stream.
  if (route == Route::InPlace && gemm.matrix.depth_stride > 256) most = 16;
  std::int64_t depth = greater<std::int64_t>(gemm.depth, 1);
  if (depth > most) depth = pieces_of(depth, pieces_of(depth, most));
  depth = pieces_of(depth, 8) * 8;
  const std::int64_t panels = kBlockBytes / (depth * row_bytes);
  return {depth, greater<std::int64_t>(panels, 1) * kPanelWidth};
}

/// Runs every strip over the block that `strip` has as its right operand. Each strip fetches a
/// share of its `next_block`.
void multiply_block(const Gemm& gemm, Range rows, Range columns, Range depth, Strip strip) {
  static constexpr std::int64_t kOneRun = 0;
  const bool runs = gemm.left.run_offsets != nullptr && depth.size() > 0;
  const bool last = depth.end == gemm.depth;
  strip.run_length = runs ? gemm.left.run_length : gemm.depth;
  strip.run_offsets = runs ? gemm.left.run_offsets + depth.begin / strip.run_length : &kOneRun;
  strip.run_start = runs ? depth.begin % strip.run_length : depth.begin;
  strip.depth = depth.size();
  strip.columns = columns.size();
  strip.result_stride = gemm.result_stride;
  strip.bias = depth.begin == 0 && gemm.bias != nullptr ? gemm.bias + columns.begin : nullptr;
  strip.clamp = last ? gemm.activation : Activation::None;
  strip.next_block.step = pieces_of(strip.next_block.step, pieces_of(rows.size(), kTileRows));
  const float* const addend = depth.begin == 0 ? gemm.residual : gemm.result;

  // Where rows follow one another, each strip fetches the next, which another core may hold.
  const bool dense = gemm.left.stride == strip.depth || gemm.left.inner_strides[0] == strip.depth;
  const std::int64_t panels = pieces_of(strip.columns, kPanelWidth);
  strip.next_rows.step = dense ? lesser<std::int64_t>(pieces_of(kTileRows * 16, panels), 64) : 0;
  strip.next_rows.panel_bytes = strip.next_rows.step * (strip.depth / 4);

  RowCursor cursor(gemm.left, rows.begin);
  for (std::int64_t row = rows.begin; row < rows.end;) {
    const std::int64_t count = strip_rows(rows.end - row);
    for (std::int64_t r = 0; r < count; ++r) strip.rows[r] = cursor.next();
    strip.next_rows.address = reinterpret_cast<std::uintptr_t>(strip.rows[count - 1]) +
                              (dense ? strip.depth * sizeof(float) : 0);
    const std::int64_t at = row * gemm.result_stride + columns.begin;
    strip.result = gemm.result + at;
    strip.addend = addend != nullptr ? addend + at : nullptr;
    multiply_strip(strip, count);
    if (!is_clamp(strip.clamp)) {
      activate(gemm.activation, strip.result, strip.columns, count, gemm.result_stride);
    }
    strip.next_block.address += strip.next_block.step * (strip.depth / 4);
    row += count;
  }
}

/// The block of panels that follows this one: deeper in the same columns, or else further right.
Prefetch block_after(const Gemm& gemm, Range columns, Range depth) {
  const Panels& panels = gemm.panels;
  const bool deeper = depth.end < gemm.depth;
  const std::int64_t panel = pieces_of(deeper ? columns.begin : columns.end, kPanelWidth);
  const std::int64_t row_bytes = panels.panel_bytes / greater<std::int64_t>(gemm.depth, 1);
  const std::int64_t offset = panel * panels.panel_bytes + (deeper ? depth.end * row_bytes : 0);
  return {reinterpret_cast<std::uintptr_t>(panels.data) + offset,
          static_cast<std::uintptr_t>(panels.panel_bytes),
          static_cast<std::uintptr_t>(4 * row_bytes)};
}

void multiply_direct(const Gemm& gemm, Range rows, Range columns, Range depth) {
  Strip strip{};
  strip.half = gemm.panels.format == PanelFormat::Half;
  strip.panel_bytes = gemm.panels.panel_bytes;
  strip.right_stride = kPanelWidth;
  strip.right = gemm.panels.data + columns.begin / kPanelWidth * strip.panel_bytes +
                depth.begin * kPanelWidth * (strip.half ? 2 : 4);
  strip.next_block = block_after(gemm, columns, depth);
  if (rows.size() <= kTileRows) {
    // A single strip reads each weight once, so it fetches just ahead of itself.
    strip.next_block.address = reinterpret_cast<std::uintptr_t>(strip.right) + 2048;
  }
  multiply_block(gemm, rows, columns, depth, strip);
}

void multiply_copied(const Gemm& gemm, Range rows, Range columns, Range depth, float* scratch) {
  Strip strip{};
  strip.right = reinterpret_cast<const std::byte*>(scratch);
  strip.right_stride = kPanelWidth;
  if (gemm.packed) {
    const std::int64_t panel_size = pieces_of(depth.size(), 8) * 8 * kPanelWidth;
    for (std::int64_t i = 0; i * kPanelWidth < columns.size(); ++i) {
      expand_panel(gemm.panels, columns.begin / kPanelWidth + i, depth, scratch + i * panel_size);
    }
    strip.panel_bytes = panel_size * 4;
    strip.next_block = block_after(gemm, columns, depth);
  } else {
    pack_panels(corner(gemm.matrix, depth.begin, columns.begin), depth.size(), columns.size(), 1,
                false, scratch);
    strip.panel_bytes = depth.size() * kPanelWidth * 4;
    strip.next_block.address = reinterpret_cast<std::uintptr_t>(scratch);
  }
  multiply_block(gemm, rows, columns, depth, strip);
}

void multiply_in_place(const Gemm& gemm, Range rows, Range columns, Range depth, float* scratch) {
  const std::int64_t edge = columns.end - columns.size() % kPanelWidth;
  Strip strip{};
  strip.right = static_cast<const std::byte*>(corner(gemm.matrix, depth.begin, columns.begin).data);
  strip.half = gemm.matrix.half;
  strip.panel_bytes = kPanelWidth * (strip.half ? 2 : 4);
  strip.right_stride = gemm.matrix.depth_stride;
  strip.next_block.address = reinterpret_cast<std::uintptr_t>(strip.right);
  if (edge > columns.begin) multiply_block(gemm, rows, {columns.begin, edge}, depth, strip);
  if (edge < columns.end) multiply_copied(gemm, rows, {edge, columns.end}, depth, scratch);
}

void copy_row(const Gemm& gemm, const float* row, float* to) {
  if (gemm.left.run_offsets == nullptr) {
    __builtin_memcpy(to, row, gemm.depth * sizeof(float));
    return;
  }
  const std::int64_t length = gemm.left.run_length;
  for (std::int64_t run = 0; run * length < gemm.depth; ++run) {
    __builtin_memcpy(to + run * length, row + gemm.left.run_offsets[run], length * sizeof(float));
  }
}

void multiply_by_rows(const Gemm& gemm, Range rows, Range columns, float* scratch) {
  float* const sums = scratch + 2 * pieces_of(gemm.depth, 8) * 8;
  RowCursor cursor(gemm.left, rows.begin);
  for (std::int64_t row = rows.begin; row < rows.end; ++row) {
    const float* left = cursor.next();
    if (gemm.packed || gemm.left.run_offsets != nullptr) {
      copy_row(gemm, left, scratch);
      left = scratch;
    }
    if (gemm.packed) {
      multiply_row_compressed(scratch, gemm.panels, gemm.depth, columns, sums);
    } else {
      multiply_row_transposed(left, gemm.matrix, gemm.depth, columns, sums);
    }
    const std::int64_t at = row * gemm.result_stride;
    for (std::int64_t column = columns.begin; column < columns.end; column += kLanes) {
      const std::int64_t count = lesser<std::int64_t>(kLanes, columns.end - column);
      Vec sum = load(sums + (column - columns.begin));
      if (gemm.bias != nullptr) sum += load_up_to(gemm.bias + column, count);
      if (gemm.residual != nullptr) sum += load_up_to(gemm.residual + at + column, count);
      store(gemm.result + at + column, sum, count);
    }
    activate(gemm.activation, gemm.result + at + columns.begin, columns.size());
  }
}

GemmSplit split_gemm(const Gemm& gemm, int threads) {
  const Route route = route_of(gemm);
  const std::int64_t panels = greater<std::int64_t>(pieces_of(gemm.columns, kPanelWidth), 1);
  const std::int64_t strips = greater<std::int64_t>(gemm.rows / kTileRows, 1);
  std::int64_t row_parts = greater<std::int64_t>(pieces_of(gemm.rows, kTaskRows), 1);
  std::int64_t column_parts = 1;
  if (threads > 1) {
    // Reading a weight costs about as much as four rows of arithmetic with it.
    const double work = static_cast<double>(gemm.rows + 4) * static_cast<double>(gemm.depth) *
                        static_cast<double>(panels * kPanelWidth);
    // One or two rows wait on memory, which is fastest in long streams.
    const std::int64_t most = (gemm.rows <= 2 ? 1 : kTasksPerThread) * threads;
    auto wanted = static_cast<std::int64_t>(lesser<double>(work / kMinTaskWork, most));
    wanted = greater<std::int64_t>(wanted > threads ? wanted / threads * threads : wanted, 1);
    if (route != Route::Copied && gemm.rows >= gemm.columns) {
      row_parts = pieces_of(greater(row_parts, lesser(wanted, gemm.rows / 24)), threads) * threads;
    }
    // Two panels at least, so that the left operand is not read from afar for each.
    const std::int64_t narrowest = gemm.rows > kTileRows ? 2 : 1;
    column_parts = lesser(pieces_of(wanted, row_parts), pieces_of(panels, narrowest));
    if (column_parts > threads) column_parts -= column_parts % threads;
    if (row_parts * column_parts < lesser<std::int64_t>(wanted, 2 * threads)) {
      row_parts = pieces_of(lesser<std::int64_t>(wanted, 2 * threads), column_parts);
    }
    row_parts = lesser(row_parts, wanted == 1 ? 1 : strips);
  }
  return {row_parts, column_parts, row_parts * column_parts, multiply_scratch_bytes(gemm)};
}

void run_gemm(const Gemm& gemm, const GemmSplit& split, std::int64_t task, float* scratch) {
  const std::int64_t panels = pieces_of(gemm.columns, kPanelWidth);
  const std::int64_t strips = gemm.rows / kTileRows;
  multiply(
      gemm, part_of(gemm.rows, strips, kTileRows, split.row_parts, task / split.column_parts),
      part_of(gemm.columns, panels, kPanelWidth, split.column_parts, task % split.column_parts),
      scratch);
}

}  // namespace

std::size_t multiply_scratch_bytes(const Gemm& gemm) {
  if (route_of(gemm) == Route::Direct) return 0;
  const std::int64_t depth = pieces_of(gemm.depth, 8) * 8;
  const std::int64_t columns = whole_panels(gemm.columns);
  const std::int64_t block = lesser(kBlockBytes, depth * columns * 4);
  return static_cast<std::size_t>(greater(block, (2 * depth + columns) * 4));
}

void multiply(const Gemm& gemm, Range rows, Range columns, float* scratch) {
  if (rows.size() <= 0 || columns.size() <= 0) return;
  const Route route = route_of(gemm);
  if (route == Route::RowTransposed || route == Route::RowCompressed) {
    return multiply_by_rows(gemm, rows, columns, scratch);
  }
  const Blocking blocking = blocking_of(gemm, route);
  std::int64_t width = blocking.columns;
  if (columns.size() > width) {
    width = pieces_of(columns.size(), pieces_of(columns.size(), width) * kPanelWidth) * kPanelWidth;
  }
  for (std::int64_t column = columns.begin; column < columns.end; column += width) {
    const Range block = {column, lesser(column + width, columns.end)};
    for (std::int64_t k = 0; k == 0 || k < gemm.depth; k += blocking.depth) {
      const Range depth = {k, lesser(k + blocking.depth, gemm.depth)};
      if (route == Route::Direct) {
        multiply_direct(gemm, rows, block, depth);
      } else if (route == Route::InPlace) {
        multiply_in_place(gemm, rows, block, depth, scratch);
      } else {
        multiply_copied(gemm, rows, block, depth, scratch);
      }
    }
  }
}

const GemmKernels gemm_kernels_table = {split_gemm, run_gemm, pack_panels};

}  // namespace aneext::backends::cpu::ANEEXT_ISA
