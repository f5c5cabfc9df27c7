#include "backends/cpu/fusion/rewriter.hpp"
#include "backends/cpu/kernels/elementwise/elementwise.hpp"

namespace aneext::backends::cpu {
namespace {

/// Bounds the operands and the working memory of a chain.
constexpr std::size_t kChainOps = 8;

}  // namespace

bool chain_elementwise(Rewriter& graph, mil::Op& op) {
  if (!is_elementwise(op)) return false;
  mil::Block chain{{}, {}, op.results};
  for (const mil::Argument& argument : op.args) {
    const mil::ValuePtr& value = argument.values[0];
    const mil::Op* const before = graph.sole_producer(value);
    if (before == nullptr || value->type.shape != op.results[0]->type.shape) continue;
    if (before->kind == kElementwiseChain) {
      if (chain.ops.size() + before->blocks[0].ops.size() >= kChainOps) continue;
      mil::Op earlier = graph.extract(value);
      for (mil::Op& link : earlier.blocks[0].ops) chain.ops.push_back(std::move(link));
    } else if (is_elementwise(*before) && chain.ops.size() + 1 < kChainOps) {
      chain.ops.push_back(graph.extract(value));
    }
  }
  if (chain.ops.empty()) return false;
  chain.ops.push_back(op);
  op.blocks.push_back(std::move(chain));
  return become(op, kElementwiseChain, {});
}

}  // namespace aneext::backends::cpu
