#include "compiler/lower/bounds.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/dtype.hpp"

namespace aneext::compiler {
namespace {

constexpr double kUnbounded = std::numeric_limits<double>::infinity();

}  // namespace

double Bounds::of(const ValuePtr& value) const {
  constexpr std::int64_t kMaxScanned = 1 << 16;
  if (const mil::Constant* constant = value->constant.get()) {
    if (!constant->has_data() || constant->count() > kMaxScanned) return kUnbounded;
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
  if (has_trait(op, Trait::WithinOne)) return 1;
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
  if (!has_trait(op, Trait::MovesData | Trait::WithinData)) return kUnbounded;
  double largest = 0;
  for (const ValuePtr& value : operands_in_role(op, Role::Data)) {
    largest = std::max(largest, value->type.is_tensor() ? of(value) : kUnbounded);
  }
  return largest;
}

void Bounds::visit(const Op& op) {
  const double bound = of_result(op);
  if (!std::isfinite(bound)) return;
  for (const ValuePtr& result : op.results) bounds_[result.get()] = bound;
}

}  // namespace aneext::compiler
