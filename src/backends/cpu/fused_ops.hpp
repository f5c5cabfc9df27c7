#pragma once

#include <cstdint>

// Fusion gives some ops arguments that MIL does not have. A kernel must honour them all.
//
// linear, matmul and conv compute `activation(product + bias + residual)`:
//   bias        on matmul too: a constant, with one element for each column of the result
//   residual    a tensor of the result's shape
//   activation  an integer constant: an `Activation`
//
// A conv for which `suits_expansion` holds may start with the pointwise conv that made its input:
//   expansion, expansion_bias, expansion_activation   that one's weight, bias and activation
//
// A linear or a matmul with quantised weights may then multiply in integers:
//   level_middle  an integer constant: `x` is whole, from 128 below this to 127 above, and stands
//   for
//                 `(x - level_zero) * level_scale`; each of those two is absent or has one element
//   may_round     present: `x` may be rounded to 8 bits, in blocks
//
// Another backend's passes can give any of these, einsum or conv_transpose, with neither a residual
// nor an activation:
//   summation   an integer constant: a `Summation`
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

enum class Summation : std::uint8_t {
  Fastest,  ///< In fp32, perhaps after a transform.
  Direct,   ///< In fp32, term by term.
  /// For operands that are fp16 values. A term is rounded to a multiple of 2^-16, ties away from
  /// zero, or dropped if its operands' exponents sum to less than -16. The terms are added exactly,
  /// and are infinite from 32,768. The bias is added last, and the result is cut short to a float.
  FixedPoint,
  Saturating,  ///< As `FixedPoint`, but a running sum that reaches 32,768 stays infinite.
};

}  // namespace aneext::backends::cpu
