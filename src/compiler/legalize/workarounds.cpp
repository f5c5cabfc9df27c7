#include <utility>

#include "compiler/passes.hpp"
#include "mil/ops/axes.hpp"
#include "mil/rearrange.hpp"

namespace aneext::compiler {
namespace {

// The op that computed `value`, if only reshapes and transposes lie between.
const Op* computing_op(const Rewriter& rewriter, const ValuePtr& value) {
  const Op* op = rewriter.producer(value);
  while (op != nullptr && (op->kind == "reshape" || op->kind == "transpose"))
    op = rewriter.producer(op->input("x"));
  return op;
}

ValuePtr constant_of_shape(const ValuePtr& constant, const Shape& shape) {
  const Shape aligned = with_rank(shape_of(constant), shape.size());
  return mil::make_value(repeated(reshaped(constant->constant, aligned), shape));
}

// Lowering stores a comparison as 0 or 1, and `select` compares that again.
ValuePtr reuse_condition(Rewriter& rewriter, const Op& op) {
  const Op* stored = rewriter.producer(op.input("x"), "cast");
  const bool is_round_trip = stored != nullptr && scalar_of(op.input("y")) == 0.5 &&
                             stored->type("x") == op.results[0]->type;
  return is_round_trip ? stored->input("x") : nullptr;
}

ValuePtr protect_scaling(Rewriter& rewriter, const Op& op, PassContext& context) {
  const auto scaled = as_scaled(&op);
  const Op* source = scaled ? computing_op(rewriter, scaled->value) : nullptr;
  if (!scaled || source == nullptr) return nullptr;
  const ValuePtr& x = scaled->value;
  if (scaled->factor == 0 && has_trait(*source, Trait::Reduces)) {
    context.note(op, Rule::FailingCombinations,
                 "a reduction times 0 fails to compile, so it becomes x - x");
    return rewriter.sub(x, x);
  }
  if (source->kind != "floor" && source->kind != "ceil" && source->kind != "round") return nullptr;
  context.note(op, Rule::ScaleAfterRounding,
               "a scalar factor after rounding would be dropped, so it is given the full shape");
  const ValuePtr& factor = op.input(op.input("x") == x ? "y" : "x");
  if (count_of(x) > 1) return rewriter.apply(op.kind, x, constant_of_shape(factor, shape_of(x)));
  const ValuePtr pair = rewriter.concat({x, x}, 1);
  return rewriter.slice(rewriter.apply(op.kind, pair, constant_of_shape(factor, shape_of(pair))), 1,
                        0, 1);
}

ValuePtr move_scale_past_reshapes(Rewriter& rewriter, const Op& op, PassContext& context) {
  const auto found = scale_between_reshapes(rewriter, op);
  if (!found) return nullptr;
  const auto& [x, factor] = *found;
  context.note(op, Rule::FailingCombinations,
               "a scale between two reshapes fails to compile, so it comes after them");
  const Shape& shape = shape_of(op.results[0]);
  const ValuePtr full =
      mil::make_value(reshaped(constant_of_shape(factor, shape_of(x))->constant, shape));
  return rewriter.mul(rewriter.reshape(rewriter.producer(x)->input("x"), shape), full);
}

ValuePtr transpose_slice_of_rows(Rewriter& rewriter, const Op& op, PassContext& context) {
  Shape begin = op.integers("begin");
  Shape size = op.integers("size");
  if (begin.back() == 0) return nullptr;
  context.note(op, Rule::RowSlices, kSliceTransposed);
  const std::size_t last = size.size() - 1;
  const std::int64_t first = std::exchange(begin[last], 0);
  const std::int64_t length = std::exchange(size[last], op.shape("x")[last]);
  const ValuePtr turned =
      rewriter.swap_axes(rewriter.slice(op.input("x"), begin, size), last - 1, last);
  return rewriter.swap_axes(rewriter.slice(turned, last - 1, first, length), last - 1, last);
}

// Each output must be computed, and by an op of its own.
void compute_outputs(mil::Block& block, PassContext& context) {
  const UseDef ir(block);
  std::vector<Op> copies;
  ValueSet taken;
  for (ValuePtr& result : block.results) {
    ValuePtr first = result;
    while (const Op* reshape = ir.producer(first, "reshape")) first = reshape->input("x");
    const bool is_input = !first->constant && ir.producer(first) == nullptr;
    if (taken.insert(result.get()).second && !is_input && !result->constant) continue;
    Op& copy = copies.emplace_back(Op{"mul",
                                      {{"x", result}, {"y", mil::scalar_value(DType::Float16, 1)}},
                                      {mil::make_value(result->type)}});
    if (const Op* producer = ir.producer(result)) copy.origin = producer->origin;
    if (is_input) {
      context.note(copy, Rule::OutputIsInput,
                   "an output that is an input crashes the compiler, so it is multiplied by 1");
    }
    result = copy.results[0];
  }
  block.ops.insert(block.ops.end(), copies.begin(), copies.end());
}

}  // namespace

std::optional<std::pair<ValuePtr, ValuePtr>> scale_between_reshapes(const UseDef& ir,
                                                                    const Op& op) {
  const Op* product = op.kind == "reshape" ? ir.producer(op.input("x"), "mul") : nullptr;
  if (product == nullptr) return std::nullopt;
  for (const auto& [x, factor] : transforms::operand_orders(*product)) {
    if (factor->constant && count_of(factor) >= kMinFailingScales &&
        shape_of(factor) == Shape{1, count_of(factor), 1, 1} &&
        ir.producer(x, "reshape") != nullptr && shape_of(x) == op.shape("x")) {
      return std::pair(x, factor);
    }
  }
  return std::nullopt;
}

void apply_workarounds(mil::Block& block, PassContext& context) {
  const Target& target = context.target;
  Rewriter::run(block, [&](Rewriter& rewriter, const Op& op) -> ValuePtr {
    if (op.kind == "greater") return reuse_condition(rewriter, op);
    if (op.kind == "mul" || op.kind == "real_div") return protect_scaling(rewriter, op, context);
    if (op.kind == "reshape" && !target.scales_between_reshapes)
      return move_scale_past_reshapes(rewriter, op, context);
    if (op.kind == "slice_by_size" && !target.slices_rows)
      return transpose_slice_of_rows(rewriter, op, context);
    return nullptr;
  });
  compute_outputs(block, context);
}

}  // namespace aneext::compiler
