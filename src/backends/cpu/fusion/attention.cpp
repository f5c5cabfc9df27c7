// softmax(scale * q k^T + mask) v, as exporters spell it.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cpu/fused_ops.hpp"
#include "backends/cpu/fusion/rewriter.hpp"
#include "core/dtype.hpp"
#include "core/shape.hpp"
#include "mil/builder.hpp"
#include "mil/ops/axes.hpp"

namespace aneext::backends::cpu {
namespace {

constexpr std::string_view kAttentionOp = "scaled_dot_product_attention";
constexpr int kViewDepth = 6;

bool is_reshape(const mil::Op* op) {
  return op != nullptr &&
         (op->kind == "reshape" || op->kind == "expand_dims" || op->kind == "squeeze");
}

mil::ValuePtr before_reshapes(const Rewriter& graph, mil::ValuePtr value) {
  for (int depth = 0; depth < kViewDepth && is_reshape(graph.producer(value)); ++depth) {
    value = graph.producer(value)->input("x");
  }
  return value;
}

/// `value` before it was multiplied by positive numbers, which go into `scale`.
mil::ValuePtr without_scale(Rewriter& graph, const mil::ValuePtr& value, double& scale,
                            int depth = kViewDepth) {
  const mil::Op* const op = graph.sole_producer(value);
  if (op == nullptr || depth == 0) return value;
  if (is_reshape(op) || op->kind == "transpose") {
    const mil::ValuePtr x = without_scale(graph, op->input("x"), scale, depth - 1);
    if (x == op->input("x")) return value;
    mil::Op view = *op;
    view.set({"x", x});
    return graph.insert(view.kind, view.args, value->type);
  }
  if (op->kind != "mul" && op->kind != "real_div") return value;
  const bool factor_first = op->kind == "mul" && scalar_of(op->input("x"));
  const double factor = scalar_of(op->input(factor_first ? "x" : "y")).value_or(0);
  const mil::ValuePtr& x = op->input(factor_first ? "y" : "x");
  if (!(factor > 0) || !std::isfinite(factor) || x->type.shape != value->type.shape) return value;
  scale *= op->kind == "mul" ? factor : 1 / factor;
  return without_scale(graph, x, scale, depth - 1);
}

Shape swapped_last_two(Shape items) {
  std::swap(items[items.size() - 2], items.back());
  return items;
}

Shape matrix_transposition(std::size_t rank) {
  Shape perm(rank);
  std::iota(perm.begin(), perm.end(), 0);
  return swapped_last_two(perm);
}

/// `value` with each matrix transposed, undoing a transposition where there is one.
mil::ValuePtr transposed_matrices(Rewriter& graph, const mil::ValuePtr& value) {
  const Shape& shape = value->type.shape;
  const mil::ValuePtr source = before_reshapes(graph, value);
  const Shape& inner = source->type.shape;
  const mil::Op* const op = graph.producer(source, "transpose");
  if (op != nullptr && inner.size() >= 2 &&
      std::equal(shape.end() - 2, shape.end(), inner.end() - 2)) {
    Shape perm = op->integers("perm");
    for (std::int64_t& axis : perm) axis += axis < 0 ? std::ssize(perm) : 0;
    if (perm == matrix_transposition(inner.size())) {
      return graph.reshape(before_reshapes(graph, op->input("x")), swapped_last_two(shape));
    }
  }
  return graph.insert("transpose",
                      {{"x", value}, {"perm", mil::ints_value(matrix_transposition(shape.size()))}},
                      {value->type.dtype, swapped_last_two(shape)});
}

/// The softmax behind PyTorch's guard for rows that are wholly masked: where(isnan(p), 0, p).
const mil::Op* guarded_softmax(const Rewriter& graph, const mil::ValuePtr& value) {
  const mil::Op* const guard = graph.sole_producer(value, "select");
  if (guard == nullptr || scalar_of(guard->input("a")) != 0) return nullptr;
  const mil::ValuePtr& weights = guard->input("b");
  const mil::Op* const test = graph.sole_producer(guard->input("cond"), "not_equal");
  const bool guards = test != nullptr && test->input("x") == weights &&
                      test->input("y") == weights && weights->type.shape == value->type.shape;
  return guards ? graph.producer(weights, "softmax") : nullptr;
}

bool is_all_zero(const mil::ValuePtr& value) {
  if (!value->constant || !value->constant->has_data()) return false;
  const mil::Constant& constant = *value->constant;
  const std::size_t item = item_size(constant.type.dtype);
  // The sign of a zero, which is in its last byte, does not matter.
  for (std::size_t i = 0; i < constant.data.size(); ++i) {
    const std::byte kept{static_cast<std::uint8_t>((i & (item - 1)) == item - 1 ? 0x7f : 0xff)};
    if ((constant.data.data()[i] & kept) != std::byte{0}) return false;
  }
  return true;
}

struct Scores {
  const mil::Op* product = nullptr;
  double scale = 1;
  std::vector<mil::ValuePtr> masks = {};
};

/// Looks back from the operand of the softmax, past at most `masks` masks.
Scores find_scores(Rewriter& graph, const mil::ValuePtr& value, int masks) {
  const mil::Op* const op = graph.sole_producer(value);
  const Shape& shape = value->type.shape;
  if (op != nullptr && op->kind == "add" && masks > 0) {
    for (const auto& [first, mask] : operand_orders(*op)) {
      Scores scores = first->type.shape == shape ? find_scores(graph, first, masks - 1) : Scores{};
      if (scores.product == nullptr) continue;
      scores.masks.push_back(mask);
      return scores;
    }
  }
  if (op != nullptr && op->kind == "select" && masks > 0) {
    const bool keeps_a = scalar_of(op->input("b")).has_value();
    const mil::ValuePtr& kept = op->input(keeps_a ? "a" : "b");
    const mil::ValuePtr& filler = op->input(keeps_a ? "b" : "a");
    if (!(scalar_of(filler).value_or(0) <= kAbsorbingScore) || kept->type.shape != shape) return {};
    Scores scores = find_scores(graph, kept, 0);
    if (scores.product == nullptr) return {};
    const mil::ValuePtr zero = mil::scalar_value(DType::Float32, 0);
    scores.masks.push_back(
        graph.insert("select",
                     {{"cond", op->input("cond")},
                      {"a", keeps_a ? zero : filler},
                      {"b", keeps_a ? filler : zero}},
                     {DType::Float32, broadcast_shapes(op->shape("cond"), filler->type.shape)}));
    return scores;
  }
  Scores scores;
  scores.product = graph.sole_producer(without_scale(graph, value, scores.scale), "matmul");
  return scores;
}

mil::ValuePtr combined_mask(Rewriter& graph, const std::vector<mil::ValuePtr>& masks) {
  mil::ValuePtr total;
  for (const mil::ValuePtr& mask : masks) {
    if (is_all_zero(mask)) continue;
    total = !total ? mask
                   : graph.insert(
                         "add", {{"x", total}, {"y", mask}},
                         {DType::Float32, broadcast_shapes(total->type.shape, mask->type.shape)});
  }
  return total;
}

/// Whether the kernel takes operands of these shapes: those of MIL, or one head of keys for all.
bool fit_attention(const Shape& query, const Shape& key, const Shape& value) {
  if (query.size() < 3 || key.size() != query.size() || value.size() != query.size()) return false;
  for (std::size_t axis = 0; axis + 2 < query.size(); ++axis) {
    const bool one_head = query.size() == 4 && axis == 1 && key[axis] == 1;
    if (key[axis] != value[axis] || (key[axis] != query[axis] && !one_head)) return false;
  }
  return element_count(query) > 0 && element_count(key) > 0 && element_count(value) > 0;
}

bool recognize_products(Rewriter& graph, mil::Op& op) {
  const mil::Op* softmax = guarded_softmax(graph, op.input("x"));
  const bool guarded = softmax != nullptr;
  if (!guarded) softmax = graph.sole_producer(op.input("x"), "softmax");
  if (softmax == nullptr || op.flag("transpose_x") ||
      mil::axis_of(*softmax) + 1 != softmax->type("x").rank()) {
    return false;
  }
  Scores scores = find_scores(graph, softmax->input("x"), 2);
  const mil::Op* const product = scores.product;
  if (product == nullptr || !is_float(product->type("x").dtype) ||
      !is_float(product->type("y").dtype) || !is_float(op.type("y").dtype) ||
      !fit_attention(product->shape("x"), product->shape("y"), op.shape("y"))) {
    return false;
  }
  const auto oriented = [&](const mil::ValuePtr& value, bool transpose) {
    return transpose ? transposed_matrices(graph, value) : value;
  };
  const mil::ValuePtr query = without_scale(graph, product->input("x"), scores.scale);
  const mil::ValuePtr key = without_scale(graph, product->input("y"), scores.scale);
  if (!std::isnormal(static_cast<float>(scores.scale))) return false;
  std::vector<mil::Argument> args = {{"query", oriented(query, product->flag("transpose_x"))},
                                     {"key", oriented(key, !product->flag("transpose_y"))},
                                     {"value", oriented(op.input("y"), op.flag("transpose_y"))},
                                     {"scale", mil::scalar_value(DType::Float32, scores.scale)}};
  if (mil::ValuePtr mask = combined_mask(graph, scores.masks)) args.emplace_back("attn_mask", mask);
  if (guarded) args.emplace_back("zero_masked_rows", mil::bool_value(true));
  return become(op, kAttentionOp, std::move(args));
}

/// Keys or values in which each head is there `repeats` times in a row.
struct RepeatedHeads {
  mil::ValuePtr source = {};
  std::int64_t repeats = 1;
};

RepeatedHeads find_repeats(const Rewriter& graph, const mil::ValuePtr& value) {
  const Shape& shape = value->type.shape;
  const mil::Op* const tile = graph.producer(before_reshapes(graph, value), "tile");
  if (tile == nullptr || shape.size() != 4 || element_count(shape) == 0) return {};
  const Shape& own = tile->shape("x");
  const Shape& tiled = tile->results[0]->type.shape;
  const auto differs = std::mismatch(own.begin(), own.end(), tiled.begin());
  if (differs.first == own.end() || !std::equal(differs.first + 1, own.end(), differs.second + 1)) {
    return {};
  }
  const std::int64_t repeats = *differs.second / *differs.first;
  if (element_count(Dims(differs.first, own.end())) != shape[2] * shape[3] ||
      shape[1] % repeats != 0) {
    return {};
  }
  return {tile->input("x"), repeats};
}

bool share_heads(Rewriter& graph, mil::Op& op) {
  const RepeatedHeads key = find_repeats(graph, op.input("key"));
  const RepeatedHeads value = find_repeats(graph, op.input("value"));
  if (key.repeats == 1 || key.repeats != value.repeats) return false;
  const auto share = [&](const char* name, const mil::ValuePtr& source) {
    Shape shape = op.shape(name);
    shape[1] /= key.repeats;
    op.set({name, graph.reshape(before_reshapes(graph, source), shape)});
  };
  share("key", key.source);
  share("value", value.source);
  return true;
}

}  // namespace

bool recognize_attention(Rewriter& graph, mil::Op& op) {
  const bool recognized = op.kind == "matmul" && recognize_products(graph, op);
  return (op.kind == kAttentionOp && share_heads(graph, op)) || recognized;
}

}  // namespace aneext::backends::cpu
