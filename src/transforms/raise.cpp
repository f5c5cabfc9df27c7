#include "transforms/raise.hpp"

#include "transforms/passes.hpp"

namespace aneext::transforms {
namespace {

ValuePtr raise_op(Rewriter& rewriter, const Op& op) {
  // Two free dimensions look equal and need not be. A matcher relies on equal shapes.
  bool is_fixed = has_float_result(op) && op.blocks.empty() && count_of(op.results[0]) > 0;
  if (!is_fixed) return nullptr;
  mil::for_each_operand(
      op, [&](const ValuePtr& value) { is_fixed = is_fixed && is_static(shape_of(value)); });
  if (!is_fixed) return nullptr;
  for (const auto pattern :
       {raise_activation, raise_norm, raise_softmax, raise_attention, raise_rotary_embedding}) {
    const ValuePtr raised = pattern(rewriter, op);
    if (raised && shape_of(raised) == shape_of(op.results[0])) {
      return rewriter.cast(raised, op.results[0]->type.dtype);
    }
  }
  return nullptr;
}

}  // namespace

void raise(mil::Block& block) {
  mil::for_each_block(block, [](mil::Block& each) { Rewriter::run(each, raise_op); });
}

}  // namespace aneext::transforms
