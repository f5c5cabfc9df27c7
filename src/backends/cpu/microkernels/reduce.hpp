#pragma once

#include <cstdint>

#include "backends/cpu/isa.hpp"

namespace aneext::backends::cpu {

/// The maximum and the minimum keep a NaN.
enum class Fold : std::uint8_t { Sum, SumOfMagnitudes, SumOfSquares, Product, Maximum, Minimum };

/// y = (x - mean) / sqrt(weight * sum((x - mean)^2) + epsilon) * gamma + beta, along a row.
struct RowNorm {
  bool centered = true;  ///< Otherwise the mean is taken as 0.
  float weight = 1;
  float epsilon = 0;
  const float* gamma = nullptr;  ///< One for each column, or null.
  const float* beta = nullptr;
  float scale = 1;  ///< Applied before `gamma` and `beta`, as is `shift`.
  float shift = 0;
};

/// Rows are dense, with `size` elements. Where `y` has the shape of `x`, it may be `x`.
struct ReduceKernels {
  void (*fold_rows)(Fold fold, const float* x, std::int64_t rows, std::int64_t size, float* y);
  /// Folds `size` rows, which are `stride` apart, into one of `columns` elements.
  void (*fold_columns)(Fold fold, const float* x, std::int64_t size, std::int64_t stride,
                       std::int64_t columns, float* y);
  void (*log_sum_exp)(const float* x, std::int64_t rows, std::int64_t size, float* y);
  void (*softmax)(const float* x, std::int64_t rows, std::int64_t size, float* y);
  /// Down `size` rows, which are `stride` apart in both tensors.
  void (*softmax_columns)(const float* x, std::int64_t size, std::int64_t stride,
                          std::int64_t columns, float* y);
  /// The first place of the maximum or the minimum of a row that is not empty.
  std::int64_t (*find_extreme)(Fold fold, const float* x, std::int64_t size);
  void (*normalize)(const RowNorm& norm, const float* x, std::int64_t rows, std::int64_t size,
                    float* y);
};

ANEEXT_KERNEL_FAMILY(ReduceKernels, reduce_kernels)

}  // namespace aneext::backends::cpu
