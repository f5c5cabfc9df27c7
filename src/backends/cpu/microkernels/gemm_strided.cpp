#include "backends/cpu/microkernels/gemm_tile.hpp"

// Right operands that are not packed yet.
namespace aneext::backends::cpu::ANEEXT_ISA {
namespace {

/// Gives, for each row of the source in turn, its offset in a panel.
class PackedRowOrder {
 public:
  PackedRowOrder(std::int64_t depth, std::int64_t taps) : taps_(taps), channels_(depth / taps) {}

  std::int64_t next() {
    const std::int64_t row = tap_ * channels_ + channel_;
    if (++tap_ == taps_) {
      tap_ = 0;
      ++channel_;
    }
    return row * kPanelWidth;
  }

 private:
  std::int64_t taps_;
  std::int64_t channels_;
  std::int64_t tap_ = 0;
  std::int64_t channel_ = 0;
};

template <class From>
Vec load_strided(const From* from, std::int64_t stride, std::int64_t count) {
  From lanes[kLanes] = {};
  for (std::int64_t i = 0; i < lesser<std::int64_t>(count, kLanes); ++i) {
    lanes[i] = load_as<From>(from + i * stride);
  }
  return load(lanes);
}

/// Fills `kLanes` columns of a panel from the first `count` columns of `from`.
template <class From, class To>
void pack_columns(const From* from, const Matrix& matrix, std::int64_t depth, std::int64_t count,
                  PackedRowOrder order, To* to) {
  const std::int64_t stride = matrix.column_stride;
  std::int64_t k = 0;
  for (; matrix.depth_stride == 1 && k + kLanes <= depth; k += kLanes) {
    Vec square[kLanes];
    ANEEXT_UNROLL for (int i = 0; i < kLanes; ++i) {
      square[i] = i < count ? load(from + i * stride + k) : Vec{};
    }
    transpose(square);
    ANEEXT_UNROLL for (int i = 0; i < kLanes; ++i) store(to + order.next(), square[i]);
  }
  for (; k < depth; ++k) {
    store(to + order.next(), load_strided(from + k * matrix.depth_stride, stride, count));
  }
}

template <class From, class To>
void pack_as(const Matrix& matrix, std::int64_t depth, std::int64_t columns, std::int64_t taps,
             To* to) {
  const auto* const from = static_cast<const From*>(matrix.data);
  const std::int64_t padded = whole_panels(columns);
  const auto target = [&](std::int64_t column) {
    return to + column / kPanelWidth * depth * kPanelWidth + column % kPanelWidth;
  };
  PackedRowOrder order(depth, taps);
  if (matrix.column_stride != 1) {
    for (std::int64_t column = 0; column < padded; column += kLanes) {
      const From* const first = column < columns ? from + column * matrix.column_stride : from;
      pack_columns(first, matrix, depth, columns - column, order, target(column));
    }
    return;
  }
  for (std::int64_t k = 0; k < depth; ++k) {
    const From* const row = from + k * matrix.depth_stride;
    To* panel = to + order.next();
    for (std::int64_t column = 0; column < padded; column += kPanelWidth) {
      ANEEXT_UNROLL for (int i = 0; i < kPanelWidth; i += kLanes) {
        store(panel + i, load_up_to(row + column + i, columns - column - i));
      }
      panel += depth * kPanelWidth;
    }
  }
}

template <class Element>
void dot_columns(const float* row, const Matrix& matrix, std::int64_t depth, Range columns,
                 float* result) {
  const auto* const data = static_cast<const Element*>(matrix.data);
  for (std::int64_t first = columns.begin; first < columns.end; first += kLanes) {
    const Element* column[kLanes];
    ANEEXT_UNROLL for (int i = 0; i < kLanes; ++i) {
      column[i] = data + lesser(first + i, columns.end - 1) * matrix.column_stride;
    }
    Vec sums[kLanes] = {};
    std::int64_t k = 0;
    for (; k + kLanes <= depth; k += kLanes) {
      const Vec x = load(row + k);
      ANEEXT_UNROLL for (int i = 0; i < kLanes; ++i) sums[i] = fma(x, load(column[i] + k), sums[i]);
    }
    if (k < depth) {
      const Vec x = load(row + k, depth - k);
      ANEEXT_UNROLL for (int i = 0; i < kLanes; ++i) {
        sums[i] = fma(x, load(column[i] + k, depth - k), sums[i]);
      }
    }
    transpose(sums);
    ANEEXT_UNROLL for (int i = 1; i < kLanes; ++i) sums[0] += sums[i];
    store(result + (first - columns.begin), sums[0]);
  }
}

}  // namespace

void pack_panels(const Matrix& from, std::int64_t depth, std::int64_t columns, std::int64_t taps,
                 bool half, void* to) {
  if (half) return pack_as<Half>(from, depth, columns, taps, static_cast<Half*>(to));
  if (from.half) return pack_as<Half>(from, depth, columns, taps, static_cast<float*>(to));
  pack_as<float>(from, depth, columns, taps, static_cast<float*>(to));
}

void multiply_row_transposed(const float* row, const Matrix& matrix, std::int64_t depth,
                             Range columns, float* result) {
  if (matrix.half) return dot_columns<Half>(row, matrix, depth, columns, result);
  dot_columns<float>(row, matrix, depth, columns, result);
}

}  // namespace aneext::backends::cpu::ANEEXT_ISA
