#pragma once

#include "transforms/match.hpp"
#include "transforms/rewriter.hpp"

// Fusion sees float values of mixed types, so its patterns add their ops unchecked.
namespace aneext::backends::cpu {

using transforms::Rewriter;

mil::ValuePtr fuse_epilogue(Rewriter& rewriter, const mil::Op& op);
mil::ValuePtr chain_elementwise(Rewriter& rewriter, const mil::Op& op);

}  // namespace aneext::backends::cpu
