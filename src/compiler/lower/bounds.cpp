#include "compiler/lower/bounds.hpp"

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <limits>
#include <string_view>

#include "compiler/rewrite/kinds.hpp"
#include "core/dtype.hpp"

namespace aneext::compiler {
namespace {

constexpr double kUnbounded = std::numeric_limits<double>::infinity();

bool is_one_of(const Op& op, std::initializer_list<std::string_view> kinds) {
  return std::find(kinds.begin(), kinds.end(), op.kind) != kinds.end();
}

}  // namespace

double Bounds::of(const ValuePtr& value) const {
  constexpr std::int64_t kLargestScanned = 1 << 16;
  if (const mil::Constant* constant = value->constant.get()) {
    if (!constant->has_data() || constant->count() > kLargestScanned) return kUnbounded;
    double bound = 0;
    for (const float number : constant->floats()) {
      bound = std::isnan(number) ? kUnbounded : std::max<double>(bound, std::abs(number));
    }
    return bound;
  }
  if (value->type.dtype == DType::Bool) return 1;
  if (bit_width(value->type.dtype) == 8) return 255;
  const auto found = bounds_.find(value.get());
  return found == bounds_.end() ? kUnbounded : found->second;
}

double Bounds::of_result(const Op& op) const {
  const auto bound = [&](const char* name) { return of(op.input(name)); };
  if (is_one_of(op, {"sigmoid", "sigmoid_hard", "tanh", "softsign", "softmax", "erf", "sin", "cos",
                     "l2_norm"})) {
    return 1;
  }
  if (op.kind == "relu6") return 6;
  if (op.kind == "clip") return std::max(bound("alpha"), bound("beta"));
  if (op.kind == "dequantize") return 255 * bound("scale");
  if (op.kind == "add" || op.kind == "sub") return bound("x") + bound("y");
  if (op.kind == "mul") return bound("x") * bound("y");
  if (op.kind == "layer_norm" || op.kind == "instance_norm") {
    // Values of variance 1 have squares that sum to their number.
    const Shape& shape = op.shape("x");
    const auto count = static_cast<double>(
        count_along(shape, op.has("axes") ? axes_of(op) : spatial_axes(shape.size())));
    return std::sqrt(count) * (op.has("gamma") ? bound("gamma") : 1) +
           (op.has("beta") ? bound("beta") : 0);
  }
  if (op.kind == "concat" || op.kind == "stack") {
    double largest = 0;
    for (const ValuePtr& value : op.inputs("values")) largest = std::max(largest, of(value));
    return largest;
  }
  const bool shrinks = is_one_of(op, {"relu", "gelu", "silu", "abs", "max_pool", "avg_pool",
                                      "reduce_mean", "reduce_max", "reduce_min"});
  return (shrinks || only_moves(op)) && op.type("x").is_tensor() ? bound("x") : kUnbounded;
}

void Bounds::visit(const Op& op) {
  const double bound = of_result(op);
  if (!std::isfinite(bound)) return;
  for (const ValuePtr& result : op.results) bounds_[result.get()] = bound;
}

}  // namespace aneext::compiler
