// Folds x * factors + terms, for constants along one axis, into the layer before or those after.
// Only fp32 weights take part: they are rounded to fp16 once, after `rescale` has placed them.

#include <algorithm>
#include <cmath>
#include <memory>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "compiler/passes.hpp"
#include "core/dtype.hpp"
#include "mil/ops/axes.hpp"
#include "mil/rearrange.hpp"

namespace aneext::compiler {
namespace {

using Numbers = std::vector<float>;

/// Each vector has one number for all, or one for each place along `axis`.
struct Affine {
  std::optional<std::size_t> axis = {};
  Numbers factors = {1};
  Numbers terms = {0};

  float factor(std::size_t i) const { return factors[factors.size() > 1 ? i : 0]; }
  float term(std::size_t i) const { return terms[terms.size() > 1 ? i : 0]; }
};

bool is_foldable(const ValuePtr& value) {
  return value->constant && value->type.dtype == DType::Float32 && value->constant->has_data();
}

/// Whether the op has nothing but such constants beside `x`, of the named arguments.
bool has_foldable(const Op& op, std::initializer_list<const char*> names) {
  return op.type("x").dtype == DType::Float32 && !op.input("x")->constant &&
         std::ranges::all_of(
             names, [&](const char* name) { return !op.has(name) || is_foldable(op.input(name)); });
}

Numbers numbers_of(const Op& op, const char* name, std::int64_t count, float otherwise) {
  return op.has(name) ? op.constant(name).floats()
                      : Numbers(static_cast<std::size_t>(count), otherwise);
}

ValuePtr constant_of(Shape shape, const Numbers& numbers) {
  return mil::make_value(mil::make_constant(DType::Float32, std::move(shape), numbers));
}

// A weight has one scale, and a product one grid (R64), which must suit every channel.
bool are_alike(const Numbers& factors) {
  constexpr float kMaxSpread = 64;
  const auto size = [](float x) { return std::abs(x); };
  const float least = size(std::ranges::min(factors, {}, size));
  return least > 0x1p-30F &&
         std::ranges::all_of(factors, [&](float x) { return size(x) <= kMaxSpread * least; });
}

Affine affine_of_batch_norm(const Op& op) {
  const std::int64_t channels = op.shape("x")[1];
  Affine affine{1, numbers_of(op, "gamma", channels, 1), numbers_of(op, "beta", channels, 0)};
  for (std::int64_t i = 0; i < channels; ++i) {
    float& factor = affine.factors[static_cast<std::size_t>(i)];
    factor /= std::sqrt(op.constant("variance").number(i) + op.number("epsilon"));
    affine.terms[static_cast<std::size_t>(i)] -= factor * op.constant("mean").number(i);
  }
  return affine;
}

/// The x, and what `op` does to it.
std::optional<std::pair<ValuePtr, Affine>> as_affine(const Op& op) {
  if (op.kind == "batch_norm" && op.known("epsilon") &&
      has_foldable(op, {"mean", "variance", "gamma", "beta"})) {
    return std::pair(op.input("x"), affine_of_batch_norm(op));
  }
  const bool commutes = op.kind == "mul" || op.kind == "add";
  if (!commutes && op.kind != "real_div" && op.kind != "sub") return {};
  const auto [x, constant] = transforms::operand_orders(op)[commutes && op.known("x") ? 1 : 0];
  if (x->constant || x->type != op.results[0]->type || !is_foldable(constant)) return {};
  const Shape shape = with_rank(shape_of(constant), rank_of(x));
  const auto along = std::ranges::find(shape, count_of(constant));
  if (count_of(constant) == 0 || (count_of(constant) > 1 && along == shape.end()) ||
      !transforms::is_bias(constant)) {
    return {};
  }

  Affine affine;
  if (count_of(constant) > 1) affine.axis = along - shape.begin();
  const bool scales = op.kind == "mul" || op.kind == "real_div";
  if (!scales && !affine.axis) return {};
  Numbers& numbers = scales ? affine.factors : affine.terms;
  numbers = constant->constant->floats();
  for (float& number : numbers)
    number = commutes ? number : op.kind == "sub" ? -number : 1 / number;
  if (!are_alike(affine.factors) || std::isinf(affine.factors[0])) return {};
  return std::pair(x, std::move(affine));
}

/// The axis of the operand of a view that is `axis` of its result, if one is.
std::optional<std::size_t> axis_before(const Op& view, std::size_t axis) {
  const Dims from = view.shape("x");
  const Dims to = shape_of(view.results[0]);
  if (view.kind == "transpose") return normalize_axis(view.integers("perm")[axis], to.size());
  for (std::size_t i = from.size(); i-- > 0;) {
    if (from[i] == to[axis] && element_count(from.subspan(i)) == element_count(to.subspan(axis)))
      return i;
  }
  return {};
}

/// Whether `op` multiplies the last axis of x by a matrix that can take a factor.
bool is_dense_layer(const Op& op) {
  if (op.kind == "linear") return has_foldable(op, {"weight", "bias"});
  return op.kind == "matmul" && has_foldable(op, {"y"}) && op.type("y").rank() == 2 &&
         op.type("x").rank() > 1 && !op.flag("transpose_x");
}

Op as_linear(const Op& dense) {
  if (dense.kind == "linear") return {dense.kind, dense.args};
  ValuePtr weight = dense.input("y");
  if (!dense.flag("transpose_y"))
    weight = mil::make_value(mil::transposed(weight->constant, {1, 0}), weight->name);
  return {"linear", {{"x", dense.input("x")}, {"weight", weight}}};
}

/// The axis of the result along which `op` has a weight and a bias of its own, if it is a layer.
std::optional<std::size_t> channel_axis(const Op& op) {
  if (is_dense_layer(op)) return rank_of(op.results[0]) - 1;
  if (op.kind == "conv" && has_foldable(op, {"weight", "bias"})) return 1;
  if ((op.kind != "layer_norm" && op.kind != "instance_norm") ||
      !has_foldable(op, {"gamma", "beta"})) {
    return {};
  }
  if (op.kind == "instance_norm") return 1;
  const std::vector<std::size_t> axes = mil::named_axes(op);
  return axes.size() == 1 ? std::optional(axes[0]) : std::nullopt;
}

/// `layer`, with `affine` applied to its result.
Op with_affine_after(const Op& layer, std::int64_t channels, const Affine& affine) {
  Op folded = is_dense_layer(layer) ? as_linear(layer) : Op{layer.kind, layer.args};
  const bool is_norm = !folded.has("weight");
  const char* weight_name = is_norm ? "gamma" : "weight";
  const char* bias_name = is_norm ? "beta" : "bias";
  if (affine.factors != Numbers{1}) {
    Numbers weight = numbers_of(folded, weight_name, channels, 1);
    const std::size_t each = weight.size() / static_cast<std::size_t>(channels);
    for (std::size_t row = 0; row * each < weight.size(); ++row) {
      for (float& number : std::span(weight).subspan(row * each, each))
        number *= affine.factor(row);
    }
    folded.set(
        {weight_name, constant_of(is_norm ? Shape{channels} : folded.shape("weight"), weight)});
  }
  if (folded.has(bias_name) || affine.terms != Numbers{0}) {
    Numbers bias = numbers_of(folded, bias_name, channels, 0);
    for (std::size_t i = 0; i < bias.size(); ++i)
      bias[i] = bias[i] * affine.factor(i) + affine.term(i);
    folded.set({bias_name, constant_of({channels}, bias)});
  }
  return folded;
}

/// `dense`, with `affine` applied to its x: W (a x + b) = (W a) x + W b.
Op with_affine_before(const Op& dense, const Affine& affine) {
  Op folded = as_linear(dense);
  const Shape shape = folded.shape("weight");
  const auto depth = static_cast<std::size_t>(shape[1]);
  Numbers weight = folded.constant("weight").floats();
  Numbers bias = numbers_of(folded, "bias", shape[0], 0);
  for (std::size_t row = 0; row < bias.size(); ++row) {
    double sum = bias[row];
    for (std::size_t i = 0; i < depth; ++i) {
      sum += weight[row * depth + i] * affine.term(i);
      weight[row * depth + i] *= affine.factor(i);
    }
    bias[row] = static_cast<float>(sum);
  }
  folded.set({"weight", constant_of(shape, weight)});
  if (folded.has("bias") || affine.terms != Numbers{0})
    folded.set({"bias", constant_of({shape[0]}, bias)});
  return folded;
}

// The parts of a layer's result, such as queries, keys and values, become layers of their own. So
// nothing is copied, and each can take a factor.
void split_layer(Rewriter& rewriter, const Op& split) {
  const Shape& shape = split.shape("x");
  const Op* layer = rewriter.sole_producer(split.input("x"));
  while (layer != nullptr && has_trait(*layer, Trait::Reshapes))
    layer = rewriter.sole_producer(layer->input("x"));
  const auto is_empty = [](const ValuePtr& part) { return count_of(part) == 0; };
  if (layer == nullptr || !is_dense_layer(*layer) || mil::axis_of(split) + 1 != shape.size() ||
      shape_of(layer->results[0]).back() != shape.back() ||
      std::ranges::any_of(split.results, is_empty)) {
    return;
  }
  const Op whole = as_linear(*layer);
  rewriter.set_origin(layer->origin);
  Values parts;
  std::int64_t first = 0;
  for (const ValuePtr& result : split.results) {
    const std::int64_t count = shape_of(result).back();
    Op part = whole;
    part.set({"weight", mil::make_value(mil::sliced(whole.input("weight")->constant, {first, 0},
                                                    {count, whole.shape("weight")[1]}))});
    if (whole.has("bias"))
      part.set(
          {"bias", mil::make_value(mil::sliced(whole.input("bias")->constant, {first}, {count}))});
    parts.push_back(rewriter.reshape(rewriter.emit(part.kind, part.args), shape_of(result)));
    first += count;
  }
  rewriter.replace(parts);
}

ValuePtr fold_backward(Rewriter& rewriter, const Op& op, PassContext& context) {
  if (op.kind == "split") split_layer(rewriter, op);
  auto found = as_affine(op);
  if (!found) return nullptr;
  Affine& affine = found->second;
  std::vector<const Op*> views;
  const Op* layer = rewriter.sole_producer(found->first);
  for (; layer != nullptr && is_view(*layer); layer = rewriter.sole_producer(layer->input("x"))) {
    views.push_back(layer);
    if (!affine.axis) continue;
    affine.axis = axis_before(*layer, *affine.axis);
    if (!affine.axis) return nullptr;
  }
  const std::optional<std::size_t> axis = layer ? channel_axis(*layer) : std::nullopt;
  if (!axis || affine.axis.value_or(*axis) != *axis || count_of(layer->results[0]) == 0)
    return nullptr;

  context.folded_into.emplace(op.origin.source, layer->origin.source);
  const Op folded = with_affine_after(*layer, shape_of(layer->results[0])[*axis], affine);
  rewriter.set_origin(layer->origin);
  ValuePtr result = rewriter.emit(folded.kind, folded.args);
  for (auto view = views.rbegin(); view != views.rend(); ++view) {
    Op again{(*view)->kind, (*view)->args};
    again.set({"x", result});
    rewriter.set_origin((*view)->origin);
    result = rewriter.emit(again.kind, again.args);
  }
  return result;
}

// A term before a product could cancel most of x, so only that of a norm moves, whose x is centred.
std::optional<Affine> affine_to_pass_on(const Op& op) {
  if (op.kind == "layer_norm" && (op.has("gamma") || op.has("beta"))) {
    const std::optional<std::size_t> axis = channel_axis(op);
    if (!axis) return {};
    return Affine{axis, numbers_of(op, "gamma", 1, 1), numbers_of(op, "beta", 1, 0)};
  }
  auto found = op.kind == "mul" || op.kind == "real_div" ? as_affine(op) : std::nullopt;
  return found ? std::optional(std::move(found->second)) : std::nullopt;
}

bool is_convolution(const Op& op) {
  return (op.kind == "conv" || op.kind == "conv_transpose") && has_foldable(op, {"weight"});
}

bool passes_factors_on(const Op& op) {
  return is_view(op) || op.kind == "relu" || op.kind == "leaky_relu";
}

/// The values that only layers read in the end. Each has the axis along which those can take an
/// `Affine`, or none if they take only one positive factor.
using Takers = std::unordered_map<const mil::Value*, std::optional<std::size_t>>;

Takers find_takers(const mil::Block& block) {
  Takers takers;
  ValueSet escaped;
  for (const ValuePtr& result : block.results) escaped.insert(result.get());
  for (auto op = block.ops.rbegin(); op != block.ops.rend(); ++op) {
    const auto after = passes_factors_on(*op) ? takers.find(op->results[0].get()) : takers.end();
    const bool takes = after != takers.end() || is_dense_layer(*op) || is_convolution(*op);
    std::optional<std::size_t> axis;
    if (is_dense_layer(*op)) axis = op->type("x").rank() - 1;
    if (after != takers.end() && after->second && is_view(*op))
      axis = axis_before(*op, *after->second);
    mil::for_each_operand(*op, [&](const ValuePtr& value) {
      if (!takes || value != op->input("x") || escaped.contains(value.get())) {
        escaped.insert(value.get());
        takers.erase(value.get());
      } else if (auto& known = takers.emplace(value.get(), axis).first->second; known != axis) {
        known.reset();
      }
    });
  }
  return takers;
}

/// By the result of the op that gives an `Affine` up, and of each op up to the layers that take it.
using Moves = std::unordered_map<const mil::Value*, std::shared_ptr<const Affine>>;

Moves find_moves(const mil::Block& block) {
  const Takers takers = find_takers(block);
  Moves moves;
  ValueSet carriers;
  for (const Op& op : block.ops) {
    if (op.results.size() != 1) continue;
    const mil::Value* result = op.results[0].get();
    if (op.has("x") && carriers.contains(op.input("x").get())) {
      moves.emplace(result, moves.at(op.input("x").get()));
      if (passes_factors_on(op)) carriers.insert(result);
    } else if (const auto taker = takers.find(result); taker != takers.end()) {
      std::optional<Affine> affine = affine_to_pass_on(op);
      if (!affine || !(affine->axis ? affine->axis == taker->second : affine->factors[0] > 0))
        continue;
      moves.emplace(result, std::make_shared<const Affine>(std::move(*affine)));
      carriers.insert(result);
    }
  }
  return moves;
}

ValuePtr fold_forward(Rewriter& rewriter, const Op& op, const Moves& moves) {
  const auto found = op.results.empty() ? moves.end() : moves.find(op.results[0].get());
  if (found == moves.end() || passes_factors_on(op)) return nullptr;
  if (op.kind == "mul" || op.kind == "real_div") return op.input(op.known("x") ? "y" : "x");
  Op folded{op.kind, op.args};
  if (op.kind == "layer_norm") {
    folded.erase("gamma");
    folded.erase("beta");
  } else if (is_convolution(op)) {
    Numbers weight = op.constant("weight").floats();
    for (float& number : weight) number *= found->second->factors[0];
    folded.set({"weight", constant_of(op.shape("weight"), weight)});
  } else {
    folded = with_affine_before(op, *found->second);
  }
  return rewriter.emit(folded.kind, folded.args);
}

}  // namespace

void fold_affine(mil::Block& block, PassContext& context) {
  Rewriter::run(block, [&](Rewriter& rewriter, const Op& op) {
    return fold_backward(rewriter, op, context);
  });
  const Moves moves = find_moves(block);
  Rewriter::run(
      block, [&](Rewriter& rewriter, const Op& op) { return fold_forward(rewriter, op, moves); });
}

}  // namespace aneext::compiler
