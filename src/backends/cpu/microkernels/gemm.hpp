#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/fused_ops.hpp"
#include "backends/cpu/isa.hpp"

// The matrix product that linear, matmul, convolution, attention and the recurrent ops are made of.
// Strides are in elements unless their name says bytes.
namespace aneext::backends::cpu {

/// The columns in a panel, on every instruction set.
inline constexpr std::int64_t kPanelWidth = 16;

/// A right operand where it lies, with any strides and alignment.
struct Matrix {
  const void* data = nullptr;
  bool half = false;
  std::int64_t depth_stride = 0;
  std::int64_t column_stride = 0;
};

enum class PanelFormat : std::uint8_t {
  Float,    ///< A row is 16 floats.
  Half,     ///< A row is 16 fp16 values.
  Int8,     ///< In blocks. A row is 16 signed bytes.
  Int4,     ///< In blocks. Eight rows are 16 words, each with a column's unsigned codes, low first.
  Quads,    ///< In blocks, for integer products. Four rows are 16 words, each with a column's.
  Palette,  ///< The low, then the high bytes of 16 fp16 values; then two rows in each 16 bytes.
};

/// A right operand cut into panels of 16 columns, the last padded with zeros. A panel holds its
/// rows one after another, so a kernel reads it as one stream.
///
/// A block starts with 16 scales and, if there are any, 16 offsets of the same type. A weight is
/// `scale * (code - zero - offset)`.
struct Panels {
  const std::byte* data = nullptr;
  PanelFormat format = PanelFormat::Float;
  std::int64_t panel_bytes = 0;
  std::int64_t block_rows = 0;  ///< A multiple of 8.
  std::int64_t block_bytes = 0;
  bool half_scales = false;
  bool has_offsets = false;
  float zero = 0;
};

/// A left operand. Its rows start at the points of a grid, and each is made of runs of consecutive
/// elements. For a convolution these are the output pixels and the taps, so no patch is copied.
struct Rows {
  static constexpr int kInnerAxes = 3;

  const float* data = nullptr;
  std::int64_t stride = 0;                             ///< Of the grid's outermost axis.
  std::int64_t inner_sizes[kInnerAxes] = {1, 1, 1};    ///< Of its other axes, innermost first.
  std::int64_t inner_strides[kInnerAxes] = {0, 0, 0};  ///< Likewise.
  const std::int64_t* run_offsets = nullptr;           ///< Null if a row is one run.
  std::int64_t run_length = 0;
};

/// result = activation(left * right + bias + residual)
struct Gemm {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t depth = 0;
  Rows left = {};
  bool packed = false;  ///< Whether the right operand is `panels` or `matrix`.
  Panels panels = {};
  Matrix matrix = {};
  float* result = nullptr;
  std::int64_t result_stride = 0;
  const float* bias = nullptr;      ///< One for each column, or null.
  const float* residual = nullptr;  ///< Laid out like the result, which it may be; or null.
  Activation activation = Activation::None;
  Summation summation = Summation::Fastest;
};

/// How a product is cut into independent tasks. The result does not depend on it.
struct GemmSplit {
  std::int64_t row_parts = 1;
  std::int64_t column_parts = 1;
  std::int64_t tasks = 1;
  std::size_t scratch_bytes = 0;  ///< For each task that runs.
};

struct GemmKernels {
  /// Reads only the product's sizes, strides and formats.
  GemmSplit (*split)(const Gemm& gemm, int threads);
  void (*run)(const Gemm& gemm, const GemmSplit& split, std::int64_t task, float* scratch);

  /// Writes `Half` panels if `half`, and else `Float` ones. Row `channel * taps + tap` of the
  /// source becomes row `tap * channels + channel`, as a channels-last convolution reads it.
  void (*pack)(const Matrix& from, std::int64_t depth, std::int64_t columns, std::int64_t taps,
               bool half, void* to);
};

ANEEXT_KERNEL_FAMILY(GemmKernels, gemm_kernels)

/// Through BLAS, for a product that is not empty.
ANEEXT_KERNEL_FAMILY(GemmKernels, blas_gemm_kernels)

/// For `Summation::FixedPoint` and `Saturating`.
ANEEXT_KERNEL_FAMILY(GemmKernels, fixed_gemm_kernels)

}  // namespace aneext::backends::cpu
