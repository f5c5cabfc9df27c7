#pragma once

#include "backends/convert.hpp"
#include "backends/cpu/isa.hpp"

namespace aneext::backends::cpu {

/// Copies between 32-bit words and fp16, indexed by whether the source and the target are fp16.
/// The target's columns are adjacent.
struct ConvertKernels {
  Conversion::Plane straight[2][2];    ///< The source's columns are adjacent.
  Conversion::Plane transposed[2][2];  ///< The source's rows are adjacent.
  /// As `straight[0][1]`, and reports overflow: of either sign, or only above.
  Conversion::Plane checked_narrow[2];
  /// For adjacent columns of the other types that callers often have, or null.
  Conversion::Plane (*find_plane)(DType from, DType to);
  /// To fp16 values, with ties away from zero.
  void (*round_to_half)(float* data, std::int64_t count);
};

ANEEXT_KERNEL_FAMILY(ConvertKernels, convert_kernels)

}  // namespace aneext::backends::cpu
