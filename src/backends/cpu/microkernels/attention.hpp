#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/microkernels/gemm.hpp"

namespace aneext::backends::cpu {

/// softmax(scale * query * key + mask) * value, for some queries that share their keys. The scores
/// exist only a few rows and a block of keys at a time.
struct Attention {
  std::int64_t queries = 0;
  std::int64_t keys = 0;
  std::int64_t depth = 0;
  std::int64_t value_depth = 0;
  const float* query = nullptr;
  std::int64_t query_stride = 0;
  Matrix key = {};    ///< `depth` by `keys`.
  Matrix value = {};  ///< `keys` by `value_depth`.
  float scale = 1;

  /// Null, floats to add, or integers that are 0 where a key is hidden.
  const void* mask = nullptr;
  bool boolean_mask = false;
  std::int64_t mask_query_stride = 0;
  std::int64_t mask_key_stride = 0;  ///< 0 or 1.
  bool zero_masked_rows = false;     ///< A query whose weights would be NaN gives zeros.

  float* result = nullptr;
  std::int64_t result_stride = 0;
};

struct AttentionKernels {
  /// Enough for fewer queries too. Reads only the sizes.
  std::size_t (*scratch_bytes)(const Attention& op);
  void (*run)(const Attention& op, float* scratch);
};

ANEEXT_KERNEL_FAMILY(AttentionKernels, attention_kernels)

}  // namespace aneext::backends::cpu
