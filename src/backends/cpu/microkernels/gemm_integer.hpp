#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/microkernels/gemm.hpp"

// The matrix product in integers: the left operand becomes signed bytes, and the weights are `Int4`
// or `Quads` panels. A row is one run.
namespace aneext::backends::cpu {

/// A weight that its code falls short of.
struct Excess {
  std::int32_t row;
  std::int32_t column;
  float weight;  ///< What is missing, with its scale.
};

/// A left operand that the model has rounded: it stands for `(level - zero) * scale`.
///
/// The weights are `Quads` in one block, of whole 32s of rows, whose offsets are the sums of
/// `code - zero` down each column.
struct Levels {
  float middle = 0;  ///< Each level is NaN, or whole and from 128 below this to 127 above.
  float zero = 0;
  float scale = 1;
  const Excess* excess = nullptr;
  std::int64_t excess_count = 0;
};

struct IntegerKernels {
  GemmSplit (*split)(const Gemm& gemm, int threads);

  /// Without `levels`, each 32 elements of a row are rounded to 8 bits, with a scale of their own.
  /// The weights' blocks are then of 16 rows, which makes those groups 16 too, or of whole 32s.
  void (*run)(const Gemm& gemm, const Levels* levels, const GemmSplit& split, std::int64_t task,
              float* scratch);

  bool has_signed_codes;  ///< In `Quads`.
  /// With `Levels`, two products must add up within 16 bits, so no code may be above 128.
  bool saturates;
};

ANEEXT_KERNEL_FAMILY(IntegerKernels, integer_kernels)

// These are built for each dot-product instruction too.
namespace avx_vnni {
extern const IntegerKernels integer_kernels_table;
}
namespace avx512_vnni {
extern const IntegerKernels integer_kernels_table;
}
namespace dotprod {
extern const IntegerKernels integer_kernels_table;
}

inline const IntegerKernels& integer_kernels([[maybe_unused]] DotProduct instruction) {
#if defined(__x86_64__)
  if (instruction == DotProduct::AvxVnni) return avx_vnni::integer_kernels_table;
  if (instruction == DotProduct::Avx512Vnni) return avx512_vnni::integer_kernels_table;
#elif defined(__aarch64__) && !defined(__APPLE__)
  if (instruction == DotProduct::Neon) return dotprod::integer_kernels_table;
#endif
  return integer_kernels();
}

}  // namespace aneext::backends::cpu
