#pragma once

#include <cstdint>

#include "backends/cpu/microkernels/attention.hpp"
#include "backends/cpu/microkernels/gemm_tile.hpp"

// Attention's two products for the few queries of a decoding step, which wait on memory. Keys and
// values are read where they lie. The scores of query `q` start at `scores + q * stride`.
namespace aneext::backends::cpu::ANEEXT_ISA {

inline constexpr int kGatherVecs = 4;

constexpr bool has_few_queries(const Attention& op) {
  return op.queries <= 8 && op.key.depth_stride == 1 && op.value.column_stride == 1 &&
         op.depth % kLanes == 0 && op.value_depth % (std::int64_t{kGatherVecs} * kLanes) == 0;
}

/// Writes up to three scores past the last.
void score_few(const Attention& op, Range keys, float* scores, std::int64_t stride);

/// Adds the weighted values to the result.
void gather_few(const Attention& op, Range keys, const float* scores, std::int64_t stride);

}  // namespace aneext::backends::cpu::ANEEXT_ISA
