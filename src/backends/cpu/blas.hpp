#pragma once

#include <cstdint>

// A Mac has matrix hardware that only Accelerate reaches. The development build for Linux has
// OpenBLAS stand in for it.
namespace aneext::backends::cpu {

/// Whether this build has a BLAS, and it loads.
bool has_blas();

/// A matrix of floats, with contiguous rows.
struct BlasMatrix {
  const float* data;
  std::int64_t stride;
};

/// result = left * right, or with `adds` result += that. Every size and stride fits in 31 bits.
void blas_multiply(std::int64_t rows, std::int64_t columns, std::int64_t depth, BlasMatrix left,
                   BlasMatrix right, bool adds, float* result, std::int64_t result_stride);

}  // namespace aneext::backends::cpu
