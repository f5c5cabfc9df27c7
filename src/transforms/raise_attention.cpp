// softmax(query * key^T * scale + mask) * value, as exporters spell it.

#include <algorithm>
#include <cmath>

#include "core/dtype.hpp"
#include "core/limits.hpp"
#include "mil/composite.hpp"
#include "mil/op_table.hpp"
#include "mil/ops/axes.hpp"
#include "mil/rearrange.hpp"
#include "transforms/raise.hpp"

namespace aneext::transforms {
namespace {

// `value` before it was multiplied by positive numbers, and their product.
Scaled without_scale(Rewriter& rewriter, const ValuePtr& value, int depth = 6) {
  const Op* op = rewriter.sole_source(value);
  if (op == nullptr || depth == 0) return {value, 1};
  if (has_trait(*op, mil::Trait::Reshapes) || op->kind == "transpose") {
    const Scaled inner = without_scale(rewriter, op->input("x"), depth - 1);
    if (inner.value == op->input("x")) return {value, 1};
    Op view{op->kind, op->args};
    view.set({"x", inner.value});
    return {rewriter.emit(view.kind, view.args), inner.factor};
  }
  const auto scaled = as_scaled(op);
  if (!scaled || !(scaled->factor > 0) || shape_of(scaled->value) != shape_of(value)) {
    return {value, 1};
  }
  const Scaled inner = without_scale(rewriter, scaled->value, depth - 1);
  return {inner.value, inner.factor * scaled->factor};
}

// A factor of a query or a key joins the scale only if it is mild. A strong one may be what keeps
// its operand within a device's range.
Scaled without_mild_scale(Rewriter& rewriter, const ValuePtr& value) {
  const Scaled scaled = without_scale(rewriter, value);
  return scaled.factor >= 1.0 / 64 && scaled.factor <= 1 ? scaled : Scaled{value, 1};
}

Shape swapped_last_two(Shape items) {
  std::swap(items[items.size() - 2], items.back());
  return items;
}

// `value` with each matrix transposed, undoing a transposition where there is one.
ValuePtr transposed_matrices(Rewriter& rewriter, const ValuePtr& value) {
  const Shape& shape = shape_of(value);
  const ValuePtr source = before_reshapes(rewriter, value);
  const Shape& inner = shape_of(source);
  const Op* op = rewriter.source(source, "transpose");
  if (op != nullptr && inner.size() >= 2 &&
      std::equal(shape.end() - 2, shape.end(), inner.end() - 2)) {
    Shape perm = op->integers("perm");
    for (std::int64_t& axis : perm) axis += axis < 0 ? std::ssize(perm) : 0;
    if (perm == swapped_last_two(first_axes(inner.size()))) {
      return rewriter.reshape(before_reshapes(rewriter, op->input("x")), swapped_last_two(shape));
    }
  }
  return rewriter.swap_axes(value, shape.size() - 2, shape.size() - 1);
}

struct Scores {
  const Op* product = nullptr;
  double scale = 1;
  Values masks = {};  ///< Floats to add, in the order in which the model applies them.
};

// Looks back from the operand of the softmax, past at most `masks` masks.
Scores find_scores(Rewriter& rewriter, const ValuePtr& value, int masks) {
  const Op* op = masks > 0 ? rewriter.sole_source(value) : nullptr;
  if (op != nullptr && op->kind == "add") {
    for (const auto& [first, mask] : operand_orders(*op)) {
      if (shape_of(first) != shape_of(value)) continue;
      Scores scores = find_scores(rewriter, first, masks - 1);
      if (scores.product == nullptr) continue;
      if (!mask->constant || !is_all_zero(*mask->constant)) scores.masks.push_back(mask);
      return scores;
    }
  }
  if (const auto filled = as_filled(op, limits::kAbsorbingScore)) {
    if (shape_of(filled->kept) != shape_of(value)) return {};
    Scores scores = find_scores(rewriter, filled->kept, 0);
    Op mask{op->kind, op->args};
    mask.set({filled->keeps_where_true ? "a" : "b", rewriter.scalar(filled->kept, 0)});
    scores.masks.push_back(rewriter.emit(mask.kind, mask.args));
    return scores;
  }
  const Scaled scaled = without_scale(rewriter, value);
  return {rewriter.sole_source(scaled.value, "matmul"), scaled.factor};
}

// Whether `attention` takes operands of these shapes: those of MIL, or one head of keys for all.
bool fit_attention(const Shape& query, const Shape& key, const Shape& value) {
  if (query.size() < 3 || key.size() != query.size() || value.size() != query.size()) return false;
  for (std::size_t axis = 0; axis + 2 < query.size(); ++axis) {
    const bool one_head = query.size() == 4 && axis == 1 && key[axis] == 1;
    if (key[axis] != value[axis] || (key[axis] != query[axis] && !one_head)) return false;
  }
  return element_count(query) > 0 && element_count(key) > 0 && element_count(value) > 0;
}

std::optional<Op> match_products(Rewriter& rewriter, const Op& op) {
  const Op* softmax = rewriter.sole_source(op.input("x"));
  if (softmax == nullptr || (softmax->kind != "softmax" && softmax->kind != "masked_softmax") ||
      op.flag("transpose_x") || mil::axis_of(*softmax) + 1 != softmax->type("x").rank()) {
    return {};
  }
  ValuePtr mask = softmax->input_or_null("mask");
  const int further_masks = !mask ? 2 : mask->type.dtype == DType::Bool ? 0 : 1;
  const Scores scores = find_scores(rewriter, softmax->input("x"), further_masks);
  const Op* product = scores.product;
  if (product == nullptr || !is_float(product->type("x").dtype) ||
      !is_float(product->type("y").dtype) || !is_float(op.type("y").dtype) ||
      !fit_attention(product->shape("x"), product->shape("y"), op.shape("y"))) {
    return {};
  }
  const Scaled query = without_mild_scale(rewriter, product->input("x"));
  const Scaled key = without_mild_scale(rewriter, product->input("y"));
  const double scale = scores.scale * query.factor * key.factor;
  if (!std::isnormal(static_cast<float>(scale))) return {};
  for (auto earlier = scores.masks.rbegin(); earlier != scores.masks.rend(); ++earlier) {
    mask = mask ? mil::apply_mask(rewriter, *earlier, mask) : *earlier;
  }
  const auto oriented = [&](const ValuePtr& value, bool transpose) {
    return transpose ? transposed_matrices(rewriter, value) : value;
  };
  Op attention{"attention",
               {{"query", oriented(query.value, product->flag("transpose_x"))},
                {"key", oriented(key.value, !product->flag("transpose_y"))},
                {"value", oriented(op.input("y"), op.flag("transpose_y"))},
                {"scale", mil::scalar_value(DType::Float32, scale)}}};
  if (mask) attention.set({"mask", mask});
  if (const mil::Argument* guard = softmax->find("zero_masked_rows")) attention.set(*guard);
  return attention;
}

// Keys or values with each head once, where `value` has it several times in a row; else null.
ValuePtr distinct_heads(Rewriter& rewriter, const ValuePtr& value) {
  Shape shape = shape_of(value);
  const Op* tile = rewriter.source(before_reshapes(rewriter, value), "tile");
  if (tile == nullptr || shape.size() != 4 || element_count(shape) == 0) return nullptr;
  const Shape& own = tile->shape("x");
  const Shape& tiled = shape_of(tile->results[0]);
  const auto differs = std::mismatch(own.begin(), own.end(), tiled.begin());
  if (!is_static(tiled) || differs.first == own.end() ||
      !std::equal(differs.first + 1, own.end(), differs.second + 1)) {
    return nullptr;
  }
  const std::int64_t repeats = *differs.second / *differs.first;
  if (element_count(Dims(differs.first, own.end())) != shape[2] * shape[3] ||
      shape[1] % repeats != 0) {
    return nullptr;
  }
  shape[1] /= repeats;
  return rewriter.reshape(before_reshapes(rewriter, tile->input("x")), shape);
}

bool share_heads(Rewriter& rewriter, Op& attention) {
  const ValuePtr key = distinct_heads(rewriter, attention.input("key"));
  const ValuePtr value = distinct_heads(rewriter, attention.input("value"));
  if (!key || !value || shape_of(key)[1] != shape_of(value)[1]) return false;
  attention.set({"key", key});
  attention.set({"value", value});
  return true;
}

}  // namespace

ValuePtr raise_attention(Rewriter& rewriter, const Op& op) {
  std::optional<Op> attention;
  if (op.kind == "matmul") {
    attention = match_products(rewriter, op);
  } else if (op.kind == "attention" || op.kind == "scaled_dot_product_attention") {
    attention = Op{"attention", op.args};
    for (mil::Argument& argument : attention->args) {
      if (argument.name == "attn_mask") argument.name = "mask";
    }
  }
  if (!attention || (!share_heads(rewriter, *attention) && op.kind == "attention")) return nullptr;
  // The result has the type of the query, which must hold it.
  if (op.results[0]->type.dtype == DType::Float32)
    attention->set({"query", rewriter.cast(attention->input("query"), DType::Float32)});
  return rewriter.emit(attention->kind, attention->args);
}

}  // namespace aneext::transforms
