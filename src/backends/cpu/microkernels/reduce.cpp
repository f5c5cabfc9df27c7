#include "backends/cpu/microkernels/reduce.hpp"

#include "backends/cpu/microkernels/math.hpp"

namespace aneext::backends::cpu::ANEEXT_ISA {
namespace {

/// Long sums go block by block, so that small terms are not lost in a large total.
constexpr std::int64_t kSumBlock = 1024;

template <Fold kFold>
struct Folding {
  static constexpr float kStart = kFold == Fold::Product   ? 1
                                  : kFold == Fold::Maximum ? -kInfinity
                                  : kFold == Fold::Minimum ? kInfinity
                                                           : 0;

  ANEEXT_INLINE static Vec term(Vec x) {
    return kFold == Fold::SumOfMagnitudes ? abs(x) : kFold == Fold::SumOfSquares ? x * x : x;
  }

  ANEEXT_INLINE static Vec merge(Vec total, Vec x) {
    if (kFold == Fold::Maximum) return select(x <= kInfinity, max(x, total), x);
    if (kFold == Fold::Minimum) return select(x <= kInfinity, min(x, total), x);
    return kFold == Fold::Product ? total * x : total + x;
  }
};

template <Fold kFold, class Term>
ANEEXT_INLINE float fold_row(const float* x, std::int64_t size, Term term) {
  using F = Folding<kFold>;
  const Vec start = splat(F::kStart);
  Vec total = start;
  std::int64_t i = 0;
  while (i + 4 * kLanes <= size) {
    Vec parts[4] = {start, start, start, start};
    for (const std::int64_t end = lesser(i + kSumBlock, size); i + 4 * kLanes <= end;
         i += 4 * kLanes) {
      ANEEXT_UNROLL for (std::int64_t k = 0; k < 4; ++k) {
        parts[k] = F::merge(parts[k], term(load(x + i + k * kLanes)));
      }
    }
    total = F::merge(total, F::merge(F::merge(parts[0], parts[1]), F::merge(parts[2], parts[3])));
  }
  for (; i + kLanes <= size; i += kLanes) total = F::merge(total, term(load(x + i)));
  if (i < size) {
    total = F::merge(total, select(first_lanes(size - i), term(load(x + i, size - i)), start));
  }
  return reduce_lanes(total, [](Vec a, Vec b) { return F::merge(a, b); });
}

template <Fold kFold>
float fold_plain_row(const float* x, std::int64_t size) {
  return fold_row<kFold>(x, size, [](Vec v) { return Folding<kFold>::term(v); });
}

template <Fold kFold>
void fold_columns_as(const float* x, std::int64_t size, std::int64_t stride, std::int64_t columns,
                     float* y) {
  using F = Folding<kFold>;
  constexpr std::int64_t kRows = 64;
  for (std::int64_t first = 0; first == 0 || first < size; first += kRows) {
    const std::int64_t end = lesser(first + kRows, size);
    std::int64_t i = 0;
    for (; i + Wide::kSize <= columns; i += Wide::kSize) {
      const auto add = [](Vec total, Vec v) { return F::merge(total, F::term(v)); };
      Wide total = F::kStart;
      for (std::int64_t row = first; row < end; ++row)
        total = each(add, total, Wide(x + row * stride + i));
      store(y + i, first == 0
                       ? total
                       : each([](Vec a, Vec b) { return F::merge(a, b); }, Wide(y + i), total));
    }
    for (; i < columns; i += kLanes) {
      const std::int64_t count = lesser<std::int64_t>(kLanes, columns - i);
      Vec total = splat(F::kStart);
      for (std::int64_t row = first; row < end; ++row) {
        total = F::merge(total, F::term(load(x + row * stride + i, count)));
      }
      store(y + i, first == 0 ? total : F::merge(load(y + i, count), total), count);
    }
  }
}

struct FoldFunctions {
  float (*row)(const float*, std::int64_t);
  void (*columns)(const float*, std::int64_t, std::int64_t, std::int64_t, float*);
};

template <Fold kFold>
constexpr FoldFunctions kFoldFunctions = {fold_plain_row<kFold>, fold_columns_as<kFold>};

constexpr FoldFunctions kFolds[] = {
    kFoldFunctions<Fold::Sum>,          kFoldFunctions<Fold::SumOfMagnitudes>,
    kFoldFunctions<Fold::SumOfSquares>, kFoldFunctions<Fold::Product>,
    kFoldFunctions<Fold::Maximum>,      kFoldFunctions<Fold::Minimum>};

void fold_each_row(Fold fold, const float* x, std::int64_t rows, std::int64_t size, float* y) {
  for (std::int64_t row = 0; row < rows; ++row) {
    y[row] = kFolds[static_cast<int>(fold)].row(x + row * size, size);
  }
}

void fold_each_column(Fold fold, const float* x, std::int64_t size, std::int64_t stride,
                      std::int64_t columns, float* y) {
  kFolds[static_cast<int>(fold)].columns(x, size, stride, columns, y);
}

/// Sets `y` to `function(read)`, where `read` loads the matching vector of any row.
template <class Function>
ANEEXT_INLINE void write_row(float* y, std::int64_t size, Function function) {
  std::int64_t i = 0;
  for (; i + kLanes <= size; i += kLanes) {
    store(y + i, function([&](const float* row) { return load(row + i); }));
  }
  if (i < size) {
    store(y + i, function([&](const float* row) { return load(row + i, size - i); }), size - i);
  }
}

void log_sum_exp_rows(const float* x, std::int64_t rows, std::int64_t size, float* y) {
  for (std::int64_t row = 0; row < rows; ++row, x += size) {
    const float top = fold_plain_row<Fold::Maximum>(x, size);
    const float sum = fold_row<Fold::Sum>(x, size, [&](Vec v) { return exp_nonpositive(v - top); });
    y[row] = __builtin_isfinite(top) ? top + __builtin_logf(sum) : top;
  }
}

void softmax_each_row(const float* x, std::int64_t rows, std::int64_t size, float* y) {
  for (std::int64_t row = 0; row < rows; ++row, x += size, y += size) {
    if (size <= kLanes) {
      const Vec v = select(first_lanes(size), load(x, size), splat(-kInfinity));
      const Vec powers = exp_nonpositive(v - max_lanes(v));
      store(y, powers / sum_lanes(powers), size);
      continue;
    }
    const float top = fold_plain_row<Fold::Maximum>(x, size);
    write_row(y, size, [&](auto read) { return exp_nonpositive(read(x) - top); });
    const float scale = 1 / fold_plain_row<Fold::Sum>(y, size);
    write_row(y, size, [&](auto read) { return read(y) * scale; });
  }
}

void softmax_each_column(const float* x, std::int64_t size, std::int64_t stride,
                         std::int64_t columns, float* y) {
  const std::int64_t end = size * stride;
  for (std::int64_t left = columns; left > 0; left -= kLanes, x += kLanes, y += kLanes) {
    const std::int64_t count = lesser<std::int64_t>(kLanes, left);
    Vec top = splat(-kInfinity);
    for (std::int64_t i = 0; i < end; i += stride) top = max(load(x + i, count), top);
    Vec sum = {};
    for (std::int64_t i = 0; i < end; i += stride) {
      const Vec power = exp_nonpositive(load(x + i, count) - top);
      sum += power;
      store(y + i, power, count);
    }
    const Vec scale = 1.0F / sum;
    for (std::int64_t i = 0; i < end; i += stride) store(y + i, load(y + i, count) * scale, count);
  }
}

std::int64_t find_row_extreme(Fold fold, const float* x, std::int64_t size) {
  const float best = kFolds[static_cast<int>(fold)].row(x, size);
  std::int64_t i = 0;
  if (__builtin_isnan(best)) {
    while (i + 1 < size && !__builtin_isnan(x[i])) ++i;
    return i;
  }
  while (i + kLanes < size && !any(load(x + i) == best)) i += kLanes;
  while (i + 1 < size && x[i] != best) ++i;
  return i;
}

ANEEXT_INLINE float squared_deviations(const float* x, std::int64_t size, float mean) {
  return fold_row<Fold::Sum>(x, size, [&](Vec v) { return (v - mean) * (v - mean); });
}

void normalize_each_row(const RowNorm& settings, const float* x, std::int64_t rows,
                        std::int64_t size, float* y) {
  const RowNorm norm = settings;
  for (std::int64_t row = 0; row < rows; ++row, x += size, y += size) {
    const auto count = static_cast<float>(size);
    float mean = norm.centered ? fold_plain_row<Fold::Sum>(x, size) / count : 0;
    float squares = squared_deviations(x, size, mean);
    // In a nearly level row, the rounding error of the mean would pass for the row's spread.
    if (1024 * squares < mean * mean * count) {
      mean += fold_row<Fold::Sum>(x, size, [&](Vec v) { return v - mean; }) / count;
      squares = squared_deviations(x, size, mean);
    }
    const float scale = norm.scale / __builtin_sqrtf(norm.weight * squares + norm.epsilon);
    write_row(y, size, [&](auto read) {
      Vec v = fma(read(x) - mean, splat(scale), splat(norm.shift));
      if (norm.gamma != nullptr) v *= read(norm.gamma);
      return norm.beta != nullptr ? v + read(norm.beta) : v;
    });
  }
}

}  // namespace

const ReduceKernels reduce_kernels_table = {
    fold_each_row,       fold_each_column, log_sum_exp_rows,  softmax_each_row,
    softmax_each_column, find_row_extreme, normalize_each_row};

}  // namespace aneext::backends::cpu::ANEEXT_ISA
