#pragma once

#include "transforms/match.hpp"
#include "transforms/rewriter.hpp"

// Fusion sees float values of mixed types, so its patterns add their ops unchecked.
namespace aneext::backends::cpu {

using transforms::Rewriter;

/// Whether a conv is one product by a matrix, at each pixel.
bool is_pointwise(const mil::Op& conv);

/// Of the last two axes.
inline bool is_resize(const mil::Op& op) {
  return op.kind.starts_with("upsample_") || op.kind.starts_with("resize_");
}

mil::ValuePtr fuse_levels(Rewriter& rewriter, const mil::Op& op);
mil::ValuePtr allow_rounding(Rewriter& rewriter, const mil::Op& op);
mil::ValuePtr fuse_epilogue(Rewriter& rewriter, const mil::Op& op);
mil::ValuePtr convolve_before_resize(Rewriter& rewriter, const mil::Op& op);
mil::ValuePtr fuse_expansion(Rewriter& rewriter, const mil::Op& op);
mil::ValuePtr chain_elementwise(Rewriter& rewriter, const mil::Op& op);

}  // namespace aneext::backends::cpu
