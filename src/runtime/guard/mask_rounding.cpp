#include "runtime/guard/mask_rounding.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "backends/convert.hpp"
#include "core/half.hpp"
#include "core/limits.hpp"

namespace aneext::runtime {
namespace {

struct MaskRow {
  float operator[](std::int64_t i) const {
    float x = 0;
    std::memcpy(&x, data + i * stride, sizeof x);
    return x;
  }

  const std::byte* data;
  std::int64_t count;
  std::int64_t stride;
};

float mask_at_port(float x) { return half_to_float(double_to_half(backends::saturate_mask(x))); }

float change_of_weights(const MaskRow& row) {
  float highest = -HUGE_VALF;
  // From both ends, since either may be padding.
  for (std::int64_t i = 0; 2 * i < row.count; ++i) {
    highest = std::max({highest, row[i], row[row.count - 1 - i]});
    if (highest >= limits::kSmallMask) return 0;
  }
  if (std::isinf(highest)) return 0;
  float change = 0;
  for (std::int64_t i = 0; i < row.count; ++i) {
    if (row[i] == highest) continue;
    const float rounded = std::exp(mask_at_port(row[i]) - mask_at_port(highest));
    change = std::max(change, std::abs(rounded - std::exp(row[i] - highest)));
  }
  return change < 0x1p-10F ? 0 : change;
}

float change_of_elements(const MaskRow& row) {
  float sum = 0;
  float last = 0;
  float change = 0;
  for (std::int64_t i = 0; i < row.count; ++i) {
    const float x = row[i];
    if (!(x < limits::kSmallMask && x >= limits::kLowestHalfMask)) continue;
    if (std::exchange(last, x) != x) change = std::min(std::abs(mask_at_port(x) - x), 1.0F);
    sum += change;
  }
  return sum / static_cast<float>(row.count);
}

float mean_over_rows(const backends::View& mask, float (*measure)(const MaskRow&)) {
  const backends::Layout& layout = mask.layout;
  if (layout.shape.empty() || element_count(layout.shape) == 0) return 0;
  const std::int64_t rows = element_count(layout.shape) / layout.shape.back();
  double sum = 0;
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::byte* at = mask.buffer->data();
    std::int64_t index = row;
    for (std::size_t axis = layout.shape.size() - 1; axis-- > 0; index /= layout.shape[axis])
      at += index % layout.shape[axis] * layout.strides[axis];
    sum += measure({at, layout.shape.back(), layout.strides.back()});
  }
  return static_cast<float>(sum / static_cast<double>(rows));
}

}  // namespace

float mask_rounding(const backends::View& mask) { return mean_over_rows(mask, change_of_weights); }

float cut_mask_rounding(const backends::View& mask) {
  return mean_over_rows(mask, change_of_elements);
}

}  // namespace aneext::runtime
