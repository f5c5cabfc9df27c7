#include "backends/cpu/fusion/rewriter.hpp"
#include "backends/cpu/tensor/elementwise.hpp"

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
      const std::vector<mil::Op>& ops = before->blocks[0].ops;
      if (chain.ops.size() + ops.size() >= kChainOps) continue;
      chain.ops.insert(chain.ops.end(), ops.begin(), ops.end());
    } else if (is_elementwise(*before) && chain.ops.size() + 1 < kChainOps) {
      chain.ops.push_back(*before);
    }
  }
  if (chain.ops.empty()) return false;
  chain.ops.push_back(op);
  op.blocks.push_back(std::move(chain));
  return become(op, kElementwiseChain, {});
}

}  // namespace aneext::backends::cpu
