// What linear, matmul and conv can do to their results before they store them.

#include <cmath>

#include "backends/cpu/fused_ops.hpp"
#include "backends/cpu/fusion/patterns.hpp"
#include "backends/cpu/plan/constants.hpp"
#include "core/shape.hpp"
#include "mil/builder.hpp"

namespace aneext::backends::cpu {
namespace {

/// A copy of the product that makes `value`, if it has no other reader and no activation yet.
/// A matrix product is found behind a reshape too.
std::optional<mil::Op> open_product(const Rewriter& rewriter, const mil::ValuePtr& value) {
  const mil::Op* const reshape = rewriter.sole_producer(value, "reshape");
  const mil::Op* const op =
      rewriter.sole_producer(reshape != nullptr ? reshape->input("x") : value);
  if (op == nullptr || !transforms::has_float_result(*op) || op->has("activation"))
    return std::nullopt;
  const bool fits =
      op->kind == "linear" || op->kind == "matmul" || (op->kind == "conv" && reshape == nullptr);
  return fits ? std::optional(*op) : std::nullopt;
}

/// Puts the product in the place of `op`. It keeps the origin that users know it by.
mil::ValuePtr replace_with_product(Rewriter& rewriter, const mil::Op& op, mil::Op product) {
  rewriter.set_origin(product.origin);
  const Shape& shape = shape_of(op.results[0]);
  if (shape_of(product.results[0]) == shape)
    return rewriter.insert({std::move(product.kind), std::move(product.args), op.results});
  product.results = {mil::make_value(product.results[0]->type)};
  return rewriter.reshape(rewriter.insert(std::move(product)), shape);
}

Activation activation_of(const mil::Op& op) {
  if (op.kind == "relu") return Activation::Relu;
  if (op.kind == "relu6") return Activation::Relu6;
  if (op.kind == "silu") return Activation::Silu;
  if (op.kind == "sigmoid") return Activation::Sigmoid;
  if (op.kind == "tanh") return Activation::Tanh;
  if (op.kind == "gelu" && op.text("mode") == "EXACT") return Activation::Gelu;
  if (op.kind == "gelu" && op.text("mode") == "TANH_APPROXIMATION") return Activation::GeluTanh;
  if (op.kind == "clip" && scalar_of(op.input("alpha")) == 0 && scalar_of(op.input("beta")) == 6) {
    return Activation::Relu6;
  }
  return Activation::None;
}

mil::ValuePtr float_vector(std::vector<float> values) {
  const Shape shape = {std::ssize(values)};
  return mil::make_value(
      mil::make_constant(DType::Float32, shape, Bytes::adopt(std::move(values))));
}

std::int64_t product_channels(const mil::Op& product) {
  const Shape& shape = product.results[0]->type.shape;
  return product.kind == "conv" ? shape[1] : shape.back();
}

/// The bias so far, if a constant one can be given.
std::optional<std::vector<float>> known_bias(const mil::Op& product) {
  if (product.kind == "matmul" && (product.type("y").rank() < 2 || product.input("x")->constant)) {
    return std::nullopt;
  }
  if (!product.has("bias")) return std::vector<float>(product_channels(product));
  const mil::Constant* const bias = product.known("bias");
  return bias != nullptr ? std::optional(bias->floats()) : std::nullopt;
}

/// The elements of a constant that, broadcast to `shape`, has one for each channel of the product.
std::optional<std::vector<float>> channel_values(const mil::Op& product, const Shape& shape,
                                                 const mil::ValuePtr& value) {
  const Shape& own = value->type.shape;
  const std::size_t from_end = product.kind == "conv" ? shape.size() - 1 : 1;
  if (!value->constant || !value->constant->has_data() || own.size() < from_end ||
      product.results[0]->type.rank() == 0 ||
      own[own.size() - from_end] != product_channels(product) ||
      element_count(own) != product_channels(product)) {
    return std::nullopt;
  }
  return value->constant->floats();
}

bool add_bias(mil::Op& product, const std::vector<float>& terms) {
  std::optional<std::vector<float>> bias = known_bias(product);
  if (!bias) return false;
  for (std::size_t i = 0; i < terms.size(); ++i) (*bias)[i] += terms[i];
  product.set({"bias", float_vector(std::move(*bias))});
  return true;
}

/// Narrower weights would be rounded again or double in size, so only fp32 ones are scaled.
bool scale_channels(Rewriter& rewriter, mil::Op& conv, std::vector<float> factors) {
  if (conv.kind != "conv" || conv.has("residual")) return false;
  const mil::Op* const scaled = rewriter.producer(conv.input("weight"), kScaledWeight);
  const mil::ValuePtr weight = scaled != nullptr ? scaled->input("x") : conv.input("weight");
  std::optional<std::vector<float>> bias = known_bias(conv);
  if (!bias || !weight->constant || weight->type.dtype != DType::Float32) return false;
  for (std::size_t i = 0; i < factors.size(); ++i) {
    if (!std::isfinite(factors[i])) return false;
    (*bias)[i] *= factors[i];
    if (scaled == nullptr) continue;
    factors[i] *=
        static_cast<float>(scaled->constant("scale").number(static_cast<std::int64_t>(i)));
  }
  conv.set({"bias", float_vector(std::move(*bias))});
  conv.set({"weight", rewriter.insert({std::string(kScaledWeight),
                                       {{"x", weight}, {"scale", float_vector(factors)}},
                                       {mil::make_value(weight->type)}})});
  return true;
}

mil::ValuePtr fold_batch_norm(Rewriter& rewriter, const mil::Op& op) {
  std::optional<mil::Op> conv = open_product(rewriter, op.input("x"));
  if (!conv) return nullptr;
  for (const mil::Argument& argument : op.args) {
    if (argument.name != "x" && op.known(argument.name) == nullptr) return nullptr;
  }
  std::vector<float> factors;
  std::vector<float> terms;
  for (std::int64_t i = 0; i < op.shape("x")[1]; ++i) {
    const auto element = [&](const char* name, double absent) {
      return op.has(name) ? op.constant(name).number(i) : absent;
    };
    const double factor =
        element("gamma", 1) / std::sqrt(element("variance", 1) + op.number("epsilon"));
    factors.push_back(static_cast<float>(factor));
    terms.push_back(static_cast<float>(element("beta", 0) - element("mean", 0) * factor));
  }
  if (!scale_channels(rewriter, *conv, factors) || !add_bias(*conv, terms)) return nullptr;
  return replace_with_product(rewriter, op, std::move(*conv));
}

mil::ValuePtr fuse_arithmetic(Rewriter& rewriter, const mil::Op& op, const mil::ValuePtr& operand,
                              const mil::ValuePtr& other) {
  const Shape& shape = op.results[0]->type.shape;
  std::optional<mil::Op> product = open_product(rewriter, operand);
  if (!product || operand->type.shape != shape) return nullptr;
  if (const auto values = channel_values(*product, shape, other)) {
    const bool fused = op.kind == "add" ? add_bias(*product, *values)
                                        : scale_channels(rewriter, *product, *values);
    if (fused) return replace_with_product(rewriter, op, std::move(*product));
  }
  if (op.kind != "add" || other->type.shape != shape || product->has("residual")) return nullptr;
  product->set({"residual", rewriter.reshape(other, product->results[0]->type.shape)});
  return replace_with_product(rewriter, op, std::move(*product));
}

}  // namespace

mil::ValuePtr fuse_epilogue(Rewriter& rewriter, const mil::Op& op) {
  if (!transforms::has_float_result(op) || element_count(op.results[0]->type.shape) == 0)
    return nullptr;
  if (op.kind == "batch_norm") return fold_batch_norm(rewriter, op);
  if (op.kind == "add" || op.kind == "mul") {
    for (const auto& [operand, other] : transforms::operand_orders(op)) {
      if (mil::ValuePtr fused = fuse_arithmetic(rewriter, op, operand, other)) return fused;
    }
    return nullptr;
  }
  const Activation activation = activation_of(op);
  if (activation == Activation::None) return nullptr;
  std::optional<mil::Op> product = open_product(rewriter, op.input("x"));
  if (!product) return nullptr;
  product->set({"activation", mil::int_value(static_cast<int>(activation))});
  return replace_with_product(rewriter, op, std::move(*product));
}

}  // namespace aneext::backends::cpu
