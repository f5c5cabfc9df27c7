#include "runtime/guard/mask_rounding.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "backends/convert.hpp"
#include "core/half.hpp"
#include "core/limits.hpp"

namespace aneext::runtime {
namespace {

float rounding_of_row(const std::byte* row, std::int64_t count, std::int64_t stride) {
  const auto element = [&](std::int64_t i) {
    float x = 0;
    std::memcpy(&x, row + i * stride, sizeof x);
    return x;
  };
  const auto at_port = [](float x) {
    return half_to_float(double_to_half(backends::saturate_mask(x)));
  };
  float highest = -HUGE_VALF;
  // From both ends, since either may be padding.
  for (std::int64_t i = 0; 2 * i < count; ++i) {
    highest = std::max({highest, element(i), element(count - 1 - i)});
    if (highest >= limits::kSmallMask) return 0;
  }
  if (std::isinf(highest)) return 0;
  float change = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    const float x = element(i);
    if (x == highest) continue;
    const float exact = std::exp(x - highest);
    change = std::max(change, std::abs(std::exp(at_port(x) - at_port(highest)) - exact));
  }
  return change < 0x1p-10F ? 0 : change;
}

}  // namespace

float mask_rounding(const backends::View& mask) {
  const backends::Layout& layout = mask.layout;
  if (layout.shape.empty() || element_count(layout.shape) == 0) return 0;
  const std::int64_t rows = element_count(layout.shape) / layout.shape.back();
  double sum = 0;
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::byte* at = mask.buffer->data();
    std::int64_t index = row;
    for (std::size_t axis = layout.shape.size() - 1; axis-- > 0; index /= layout.shape[axis])
      at += index % layout.shape[axis] * layout.strides[axis];
    sum += rounding_of_row(at, layout.shape.back(), layout.strides.back());
  }
  return static_cast<float>(sum / static_cast<double>(rows));
}

}  // namespace aneext::runtime
