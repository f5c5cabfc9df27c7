#include "backends/cpu/fusion/fusion.hpp"

#include "backends/cpu/fusion/rewriter.hpp"
#include "core/dtype.hpp"
#include "mil/walk.hpp"

namespace aneext::backends::cpu {
namespace {

/// Whether the op's result is, in a run, just its operand.
bool passes_through(const mil::Op& op) {
  if (op.kind != "cast" && op.kind != "reshape" && op.kind != "identity") return false;
  const mil::Type& from = op.type("x");
  const mil::Type& to = op.results[0]->type;
  return from.is_tensor() && from.shape == to.shape &&
         (from.dtype == to.dtype || (is_float(from.dtype) && is_float(to.dtype)));
}

void drop_pass_throughs(mil::Block& block) {
  mil::Substitution replacements;
  for (mil::Op& op : block.ops) {
    mil::substitute(op, replacements);
    if (passes_through(op)) replacements[op.results[0]] = op.input("x");
  }
  if (replacements.empty()) return;
  for (mil::ValuePtr& result : block.results) {
    if (replacements.contains(result)) result = replacements.at(result);
  }
  mil::remove_dead_ops(block);
}

}  // namespace

void fuse(mil::Block& block) {
  drop_pass_throughs(block);
  for (mil::Op& op : block.ops) {
    for (mil::Block& inner : op.blocks) fuse(inner);
  }
  Rewriter::apply(block, [](Rewriter& graph, mil::Op& op) {
    return recognize_activation(graph, op) || recognize_norm(graph, op) ||
           recognize_attention(graph, op);
  });
  Rewriter::apply(block, fuse_epilogue);
  Rewriter::apply(block, chain_elementwise);
}

}  // namespace aneext::backends::cpu
