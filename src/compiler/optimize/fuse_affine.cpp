// Gives a convolution the bias after it, and a norm its scale and shift in one op at most. Only the
// layouts tell along which axis those run.

#include <algorithm>
#include <optional>
#include <vector>

#include "compiler/passes.hpp"
#include "compiler/precision/measure.hpp"
#include "mil/rearrange.hpp"

namespace aneext::compiler {
namespace {

/// The one axis along which a constant of rank 4 varies.
std::optional<std::size_t> axis_of_vector(const ValuePtr& value) {
  if (!value->constant || rank_of(value) != 4 || count_of(value) == 1) return {};
  const Shape& shape = shape_of(value);
  const auto along = std::ranges::find(shape, count_of(value));
  return along == shape.end() ? std::nullopt : std::optional<std::size_t>(along - shape.begin());
}

/// A convolution's bias counts towards its sums, which overflow at half of fp16's range (R29).
bool is_small(const ValuePtr& bias) {
  constexpr double kMaxFusedBias = 256;
  return transforms::is_bias(bias) && magnitudes_of(*bias->constant).peak <= kMaxFusedBias;
}

ValuePtr flattened(const ValuePtr& vector) {
  return mil::make_value(mil::reshaped(vector->constant, {count_of(vector)}), vector->name);
}

ValuePtr with_arguments(Rewriter& rewriter, const Op& op, std::vector<mil::Argument> more) {
  more.insert(more.end(), op.args.begin(), op.args.end());
  rewriter.set_origin(op.origin);
  return rewriter.emit(op.kind, std::move(more));
}

// Core ML's converter gives a scale and a shift of channels this form too.
ValuePtr as_batch_norm(Rewriter& rewriter, const ValuePtr& x, std::size_t axis,
                       const ValuePtr& gamma, const ValuePtr& beta) {
  const Shape& shape = shape_of(x);
  const std::int64_t channels = shape[axis];
  const auto all = [&](float number) {
    const std::vector<float> numbers(static_cast<std::size_t>(channels), number);
    return mil::make_value(mil::make_constant(DType::Float16, {channels}, numbers));
  };
  const Shape image = axis == 1 ? shape : Shape{shape[0] * shape[1], channels, 1, shape[3]};
  const ValuePtr result = rewriter.emit("batch_norm", {{"x", rewriter.reshape(x, image)},
                                                       {"mean", all(0)},
                                                       {"variance", all(1)},
                                                       {"gamma", flattened(gamma)},
                                                       {"beta", flattened(beta)},
                                                       {"epsilon", rewriter.scalar(x, 1e-5)}});
  return rewriter.reshape(result, shape);
}

// layer_norm(x) * gamma + beta
ValuePtr fuse_into_norm(Rewriter& rewriter, const Op& product, const ValuePtr& beta,
                        std::size_t axis, const Target& target) {
  const ValuePtr& x = product.input("x");
  const ValuePtr& gamma = product.input("y");
  const Op* norm = rewriter.sole_producer(x, "layer_norm");
  if (norm == nullptr || norm->has("gamma") || !gamma->constant ||
      shape_of(gamma) != shape_of(beta) || x->type != product.results[0]->type) {
    return nullptr;
  }
  // R69: a norm's own are known to run only along the last axis.
  if (axis == 3 && axes_of(*norm) == Axes{3})
    return with_arguments(rewriter, *norm,
                          {{"gamma", flattened(gamma)}, {"beta", flattened(beta)}});
  const Shape& shape = shape_of(x);
  if (axis == 1 && axes_of(*norm)[0] > 1 &&
      count_along(shape, axes_of(*norm)) == shape[2] * shape[3]) {
    return rewriter.emit("instance_norm", {{"x", norm->input("x")},
                                           {"gamma", flattened(gamma)},
                                           {"beta", flattened(beta)},
                                           {"epsilon", norm->input("epsilon")}});
  }
  const bool may_reshape = axis == 2 && shape[0] * shape[1] <= target.extent &&
                           (target.scales_between_reshapes || count_of(beta) < kMinFailingScales);
  return axis == 1 || may_reshape ? as_batch_norm(rewriter, x, axis, gamma, beta) : nullptr;
}

ValuePtr fuse_term(Rewriter& rewriter, const Op& sum, const Target& target) {
  for (const auto& [x, term] : transforms::operand_orders(sum)) {
    const std::optional<std::size_t> axis = axis_of_vector(term);
    const Op* source = rewriter.sole_producer(x);
    if (!axis || source == nullptr || x->type != sum.results[0]->type) continue;
    if (source->kind == "mul") return fuse_into_norm(rewriter, *source, term, *axis, target);
    if (source->kind == "conv" && axis == 1 && !source->has("bias") && is_small(term))
      return with_arguments(rewriter, *source, {{"bias", flattened(term)}});
  }
  return nullptr;
}

}  // namespace

void fuse_affine(mil::Block& block, PassContext& context) {
  Rewriter::run(block, [&](Rewriter& rewriter, const Op& op) {
    return op.kind == "add" ? fuse_term(rewriter, op, context.target) : nullptr;
  });
}

}  // namespace aneext::compiler
