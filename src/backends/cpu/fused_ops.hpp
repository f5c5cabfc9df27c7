#pragma once

#include <cstdint>

// Fusion gives some ops arguments that MIL does not have. A kernel must honour them all.
//
// linear, matmul and conv compute `activation(product + bias + residual)`:
//   bias        on matmul too: a constant, with one element for each column of the result
//   residual    a tensor of the result's shape
//   activation  an integer constant: an `Activation`
//
// scaled_dot_product_attention:
//   scale             a float constant, in place of 1 / sqrt(depth)
//   zero_masked_rows  present: a query whose weights would be NaN gives zeros
//   key and value     at rank 4, can have fewer heads than the query: query head `h` then reads
//                     head `h / (query heads / key heads)`
//   attn_mask         broadcasts to the scores; `limits::kAbsorbingScore` or less replaces its
//   score
namespace aneext::backends::cpu {

enum class Activation : std::uint8_t { None, Relu, Relu6, Gelu, GeluTanh, Silu, Sigmoid, Tanh };

}  // namespace aneext::backends::cpu
