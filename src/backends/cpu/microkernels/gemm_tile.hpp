#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/microkernels/gemm.hpp"
#include "backends/cpu/microkernels/vec.hpp"

// What the files of the matrix product share, and the kernels that are built on it.
namespace aneext::backends::cpu::ANEEXT_ISA {

inline constexpr int kPanelVecs = kPanelWidth / kLanes;

/// The rows of a panel's result that fit in registers.
#if defined(ANEEXT_ISA_PORTABLE)
inline constexpr int kTileRows = 2;
#else
inline constexpr int kTileRows = 6;
#endif

/// The most rows for which the right operand need not be in panels.
inline constexpr int kStridedRows = 4;

/// An fp16 element.
using Half = std::uint16_t;

constexpr std::int64_t pieces_of(std::int64_t count, std::int64_t size) {
  return (count + size - 1) / size;
}

constexpr std::int64_t whole_panels(std::int64_t count) {
  return pieces_of(count, kPanelWidth) * kPanelWidth;
}

struct Range {
  std::int64_t begin;
  std::int64_t end;

  constexpr std::int64_t size() const { return end - begin; }
};

/// Part `index` of `count` elements, in whole units; the last part also has what is left over.
constexpr Range part_of(std::int64_t count, std::int64_t units, std::int64_t unit,
                        std::int64_t parts, std::int64_t index) {
  if (parts == 1) return {0, count};
  const std::int64_t end = index + 1 == parts ? count : (index + 1) * units / parts * unit;
  return {index * units / parts * unit, end};
}

/// Left to itself, a compiler reorders these and moves their results, and so spills sums.
ANEEXT_INLINE Vec accumulate(Vec x, Vec weight, Vec sum) {
#if defined(ANEEXT_ISA_AVX2)
  __asm__ volatile("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(x), "x"(weight));
  return sum;
#elif defined(ANEEXT_ISA_NEON)
  sum = fma(x, weight, sum);
  __asm__ volatile("" : "+w"(sum));
  return sum;
#else
  return fma(x, weight, sum);
#endif
}

/// For a sum that leaves its loop. Without this, GCC may keep a second copy all through the loop.
template <class V>
ANEEXT_INLINE void detach([[maybe_unused]] V& sum) {
#if defined(ANEEXT_ISA_AVX2)
  __asm__ volatile("" : "+x"(sum));
#endif
}

ANEEXT_INLINE Vec load(const Half* from) { return load_half(from); }
ANEEXT_INLINE Vec load(const Half* from, std::int64_t count) { return load_half(from, count); }
ANEEXT_INLINE void store(Half* to, Vec v) { store_half(to, v); }

/// As `load` with a count, which here may be any number.
template <class Element>
ANEEXT_INLINE Vec load_up_to(const Element* from, std::int64_t count) {
  if (count >= kLanes) return load(from);
  return count > 0 ? load(from, count) : Vec{};
}

/// The part of `matrix` from this row and column on.
ANEEXT_INLINE Matrix corner(Matrix matrix, std::int64_t row, std::int64_t column) {
  const std::int64_t offset = row * matrix.depth_stride + column * matrix.column_stride;
  matrix.data = static_cast<const std::byte*>(matrix.data) + offset * (matrix.half ? 2 : 4);
  return matrix;
}

ANEEXT_INLINE Panels float_panels(const float* data, std::int64_t depth) {
  return {.data = reinterpret_cast<const std::byte*>(data), .panel_bytes = depth * kPanelWidth * 4};
}

/// Walks the starts of the rows of a left operand.
class RowCursor {
 public:
  RowCursor(const Rows& rows, std::int64_t first) : rows_(rows) {
    for (int axis = 0; axis < Rows::kInnerAxes; ++axis) {
      if (rows.inner_sizes[axis] == 1) continue;
      index_[axis] = first % rows.inner_sizes[axis];
      first /= rows.inner_sizes[axis];
      offset_ += index_[axis] * rows.inner_strides[axis];
      plain_ = false;
    }
    offset_ += first * rows.stride;
  }

  const float* next() {
    const float* const row = rows_.data + offset_;
    for (int axis = 0; !plain_ && axis < Rows::kInnerAxes; ++axis) {
      offset_ += rows_.inner_strides[axis];
      if (++index_[axis] < rows_.inner_sizes[axis]) return row;
      offset_ -= index_[axis] * rows_.inner_strides[axis];
      index_[axis] = 0;
    }
    offset_ += rows_.stride;
    return row;
  }

 private:
  const Rows& rows_;
  std::int64_t index_[Rows::kInnerAxes] = {};
  std::int64_t offset_ = 0;
  bool plain_ = true;
};

/// Memory to fetch into the cache during a tile's arithmetic. It need not be valid.
struct Prefetch {
  std::uintptr_t address;
  std::uintptr_t panel_bytes;
  std::uintptr_t step;  ///< Bytes for every four rows of a panel.
};

/// Up to `kTileRows` rows, times some panels, over part of the depth.
struct Strip {
  const float* rows[kTileRows];
  const std::int64_t* run_offsets;  ///< From the run in which this part of the depth starts.
  std::int64_t run_length;
  std::int64_t run_start;  ///< Where it starts in that run.
  std::int64_t depth;
  std::int64_t columns;

  const std::byte* right;  ///< Every row of every panel has 16 elements that can be read.
  bool half;
  std::int64_t panel_bytes;
  std::int64_t right_stride;
  Prefetch next_block;
  Prefetch next_rows;

  float* result;
  std::int64_t result_stride;
  const float* bias;
  const float* addend;  ///< Laid out like the result, or null.
  Activation clamp;     ///< Any other kind does nothing here.
};

/// The last strips share their rows evenly, since a very short one is slow.
constexpr std::int64_t strip_rows(std::int64_t rest) {
  if (rest <= kTileRows) return rest;
  if (rest >= std::int64_t{kTileRows} * kTileRows) return kTileRows;
  return pieces_of(rest, pieces_of(rest, kTileRows));
}

void multiply_strip(const Strip& strip, std::int64_t rows);

/// Part of a product, from a column that starts a panel. `Float` and `Half` panels need no scratch.
void multiply(const Gemm& gemm, Range rows, Range columns, float* scratch);

/// The scratch that `multiply` needs for any part of this product, or of a smaller one.
std::size_t multiply_scratch_bytes(const Gemm& gemm);

void pack_panels(const Matrix& from, std::int64_t depth, std::int64_t columns, std::int64_t taps,
                 bool half, void* to);

/// Expands rows of one compressed panel, from a multiple of 8, and up to 7 rows more.
void expand_panel(const Panels& panels, std::int64_t panel, Range rows, float* to);

// These give one row of the bare product, for columns from the start of a panel.

/// `row` is scratch of twice the depth, rounded up to 8, that starts with the left operand's row.
void multiply_row_compressed(float* row, const Panels& panels, std::int64_t depth, Range columns,
                             float* result);

/// For a matrix whose columns are contiguous.
void multiply_row_transposed(const float* row, const Matrix& matrix, std::int64_t depth,
                             Range columns, float* result);

}  // namespace aneext::backends::cpu::ANEEXT_ISA
