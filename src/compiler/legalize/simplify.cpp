#include <algorithm>

#include "compiler/passes.hpp"

namespace aneext::compiler {
namespace {

ValuePtr drop_empty_operands(Rewriter& rewriter, const Op& op, PassContext& context) {
  Values values = op.inputs("values");
  const auto is_empty = [](const ValuePtr& value) { return count_of(value) == 0; };
  if (std::erase_if(values, is_empty) == 0 || values.empty()) return nullptr;
  context.note(op, Rule::StaticShapes, "its empty operands are left out");
  return rewriter.concat(values, normalize_axis(op.integer("axis"), rank_of(values[0])));
}

ValuePtr drop_replaced_operand(Rewriter& rewriter, const Op& op) {
  const Shape& shape = op.shape("x");
  if (op.known("begin") == nullptr || op.known("end") == nullptr ||
      count_of(op.input("update")) != element_count(shape) ||
      op.integers("stride") != Shape(shape.size(), 1) || element_count(shape) == 0) {
    return nullptr;
  }
  return rewriter.reshape(op.input("update"), shape);
}

}  // namespace

void simplify(mil::Block& block, PassContext& context) {
  Rewriter::run(block, [&](Rewriter& rewriter, const Op& op) -> ValuePtr {
    if (op.kind == "concat") return drop_empty_operands(rewriter, op, context);
    return op.kind == "slice_update" ? drop_replaced_operand(rewriter, op) : nullptr;
  });
}

}  // namespace aneext::compiler
