#include <algorithm>

#include "compiler/passes.hpp"
#include "core/limits.hpp"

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

// scores + select(keep, 0, -huge) becomes select(keep, scores, -huge). Once the mask is bounded,
// only the second still hides a large score.
ValuePtr select_scores(Rewriter& rewriter, const ValuePtr& scores, const ValuePtr& mask) {
  const Op* op = rewriter.sole_source(mask);
  const auto filled = transforms::as_filled(op, limits::kAbsorbingScore);
  if (!filled || scalar_of(filled->kept) != 0.0) return nullptr;
  const ValuePtr filler = rewriter.scalar(scores, filled->filler);
  return filled->keeps_where_true ? rewriter.select(op->input("cond"), scores, filler)
                                  : rewriter.select(op->input("cond"), filler, scores);
}

ValuePtr apply_selected_mask(Rewriter& rewriter, const Op& op) {
  const ValuePtr& scores = op.input("x");
  if (scores->constant || scores->type != op.results[0]->type) return nullptr;
  if (ValuePtr masked = select_scores(rewriter, scores, op.input("y"))) return masked;
  const Op* both = rewriter.sole_producer(op.input("y"), "add");
  const ValuePtr masked = both ? select_scores(rewriter, scores, both->input("x")) : nullptr;
  return masked ? rewriter.add(masked, both->input("y")) : nullptr;
}

}  // namespace

void simplify(mil::Block& block, PassContext& context) {
  Rewriter::run(block, [&](Rewriter& rewriter, const Op& op) -> ValuePtr {
    if (op.kind == "concat") return drop_empty_operands(rewriter, op, context);
    if (op.kind == "slice_update") return drop_replaced_operand(rewriter, op);
    return op.kind == "add" ? apply_selected_mask(rewriter, op) : nullptr;
  });
}

}  // namespace aneext::compiler
