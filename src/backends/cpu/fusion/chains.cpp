#include "backends/cpu/fusion/patterns.hpp"
#include "backends/cpu/kernels/elementwise/elementwise.hpp"

namespace aneext::backends::cpu {
namespace {

/// Bounds the operands and the working memory of a chain.
constexpr std::size_t kChainOps = 8;

}  // namespace

mil::ValuePtr chain_elementwise(Rewriter& rewriter, const mil::Op& op) {
  if (!is_elementwise(op)) return nullptr;
  mil::Block chain{{}, {}, op.results};
  for (const mil::Argument& argument : op.args) {
    const mil::ValuePtr& value = argument.values[0];
    const mil::Op* const before = rewriter.sole_producer(value);
    if (before == nullptr || value->type.shape != op.results[0]->type.shape) continue;
    if (before->kind == kElementwiseChain) {
      if (chain.ops.size() + before->blocks[0].ops.size() >= kChainOps) continue;
      mil::Op earlier = rewriter.extract(value);
      for (mil::Op& link : earlier.blocks[0].ops) chain.ops.push_back(std::move(link));
    } else if (is_elementwise(*before) && chain.ops.size() + 1 < kChainOps) {
      chain.ops.push_back(rewriter.extract(value));
    }
  }
  if (chain.ops.empty()) return nullptr;
  chain.ops.push_back(op);
  mil::Op fused{std::string(kElementwiseChain), {}, op.results};
  fused.blocks.push_back(std::move(chain));
  return rewriter.insert(std::move(fused));
}

}  // namespace aneext::backends::cpu
