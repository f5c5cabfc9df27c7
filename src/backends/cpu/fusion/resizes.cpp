// conv1x1(concat(a, resize(b)), w) = conv1x1(a, w_a) + resize(conv1x1(b, w_b))
//
// Decoders and feature pyramids join their scales this way. The second product has fewer pixels.

#include <algorithm>

#include "backends/cpu/fusion/patterns.hpp"
#include "backends/cpu/plan/constants.hpp"
#include "core/shape.hpp"
#include "mil/builder.hpp"

namespace aneext::backends::cpu {
namespace {

/// With fewer, the product saves less than the sum costs.
constexpr std::int64_t kMinResizedChannels = 32;

/// The op that makes `value` from a quarter of its pixels or fewer, or null.
const mil::Op* enlargement(const Rewriter& rewriter, const mil::ValuePtr& value) {
  const mil::Op* const op = rewriter.sole_producer(value);
  const Shape& shape = shape_of(value);
  return op != nullptr && is_resize(*op) && shape[1] >= kMinResizedChannels &&
                 4 * element_count(op->shape("x")) <= element_count(shape)
             ? op
             : nullptr;
}

}  // namespace

mil::ValuePtr convolve_before_resize(Rewriter& rewriter, const mil::Op& op) {
  if (op.kind != "conv" || op.type("x").rank() != 4) return nullptr;
  const mil::Op* const concat = rewriter.sole_producer(op.input("x"), "concat");
  const mil::ValuePtr& weight = op.input("weight");
  if (concat == nullptr || concat->flag("interleave") || !transforms::has_float_result(op) ||
      normalize_axis(concat->integer("axis"), 4) != 1 || !is_pointwise(op) ||
      !(weight->constant || rewriter.producer(weight, kScaledWeight))) {
    return nullptr;
  }
  const mil::Values parts = concat->inputs("values");
  const auto is_enlarged = [&](const auto& part) { return enlargement(rewriter, part) != nullptr; };
  const auto kept = std::ranges::find_if_not(parts, is_enlarged);
  const auto is_empty = [](const auto& part) { return element_count(shape_of(part)) == 0; };
  if (kept == parts.end() || std::ranges::none_of(parts, is_enlarged) ||
      std::ranges::any_of(parts, is_empty)) {
    return nullptr;
  }

  const mil::Type& type = op.results[0]->type;
  const auto convolution = [&](const mil::ValuePtr& x, std::int64_t first) {
    mil::Type smaller = type;
    std::copy_n(shape_of(x).begin() + 2, 2, smaller.shape.begin() + 2);
    mil::Op conv{op.kind, op.args, {mil::make_value(smaller)}};
    conv.set({"x", x});
    conv.set({"weight", rewriter.slice(weight, 1, first, shape_of(x)[1])});
    conv.erase("residual");
    return conv;
  };
  mil::ValuePtr sum = op.input_or_null("residual");
  std::int64_t first = 0;
  std::int64_t first_kept = 0;
  for (auto part = parts.begin(); part != parts.end(); first += shape_of(*part++)[1]) {
    if (part == kept) {
      first_kept = first;
      continue;
    }
    const mil::Op* const resize = enlargement(rewriter, *part);
    mil::Op conv = convolution(resize != nullptr ? resize->input("x") : *part, first);
    conv.erase("bias");
    conv.erase("activation");
    mil::ValuePtr term = rewriter.insert(std::move(conv));
    if (resize != nullptr) {
      mil::Op again{resize->kind, resize->args, {mil::make_value(type)}};
      again.set({"x", term});
      term = rewriter.insert(std::move(again));
    }
    sum = sum ? rewriter.insert({"add", {{"x", sum}, {"y", term}}, {mil::make_value(type)}}) : term;
  }
  mil::Op last = convolution(*kept, first_kept);
  last.set({"residual", sum});
  last.results = op.results;
  return rewriter.insert(std::move(last));
}

}  // namespace aneext::backends::cpu
