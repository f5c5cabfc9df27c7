#pragma once

#include "transforms/match.hpp"
#include "transforms/rewriter.hpp"

// The patterns of `raise`. Each takes an op with one float result, of a fixed shape that is not
// empty, and may give its replacement in another float type.
namespace aneext::transforms {

ValuePtr raise_activation(Rewriter& rewriter, const Op& op);
ValuePtr raise_norm(Rewriter& rewriter, const Op& op);
ValuePtr raise_softmax(Rewriter& rewriter, const Op& op);
ValuePtr raise_attention(Rewriter& rewriter, const Op& op);
ValuePtr raise_rotary_embedding(Rewriter& rewriter, const Op& op);

}  // namespace aneext::transforms
