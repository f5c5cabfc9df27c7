#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/isa.hpp"

namespace aneext::backends::cpu {

/// Rows of 32-bit elements, which may be floats.
struct MapOperand {
  const std::int32_t* data;
  std::int64_t row_stride;
  bool repeated;  ///< Each row is one element, which stands for all its columns.
};

struct MapTile {
  MapOperand operands[3];
  std::int32_t* result;  ///< It may be an operand.
  std::int64_t result_stride;
  std::int64_t rows;
  std::int64_t columns;
};

/// A function of up to three elements. Most have the name of a MIL op, and take its arguments in
/// order; those whose names end in "_int" take integers.
struct Map {
  const char* name;
  void (*apply)(const MapTile&);
};

struct ElementwiseKernels {
  const Map* maps;
  std::size_t count;
};

ANEEXT_KERNEL_FAMILY(ElementwiseKernels, elementwise_kernels)

}  // namespace aneext::backends::cpu
