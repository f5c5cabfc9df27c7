#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "backends/cpu/kernels/reduction/axis_groups.hpp"
#include "backends/emulator/kernels.hpp"
#include "backends/emulator/rounding.hpp"
#include "backends/emulator/tables.hpp"
#include "mil/op_table.hpp"
#include "mil/ops/axes.hpp"

// R71: how the engine sums along an axis, and the softmax that is built on that.
namespace aneext::backends::emulator {
namespace {

constexpr std::int64_t kSumBlock = 32;

/// Adds neighbours three at a time, rounding every addition, until one value is left.
template <int kCount>
float sum_in_threes(const float* values) {
  if constexpr (kCount == 1) {
    return values[0];
  } else {
    float sums[(kCount + 2) / 3];
    for (int i = 0; i < kCount; ++i)
      sums[i / 3] = i % 3 == 0 ? values[i] : round_significand(sums[i / 3] + values[i]);
    return sum_in_threes<(kCount + 2) / 3>(sums);
  }
}

float sum_of_block(const float* values, bool in_eights) {
  if (!in_eights) return sum_in_threes<kSumBlock>(values);
  float sums[kSumBlock / 8];
  for (std::int64_t i = 0; i < kSumBlock / 8; ++i) sums[i] = sum_in_threes<8>(values + 8 * i);
  return sum_in_threes<kSumBlock / 8>(sums);
}

/// The blocks' sums are added with no loss that the recordings show.
double sum_of_row(const float* row, std::int64_t size, bool in_eights) {
  double sum = 0;
  std::int64_t done = 0;
  for (; done + kSumBlock <= size; done += kSumBlock) sum += sum_of_block(row + done, in_eights);
  if (done == size) return sum;
  float rest[kSumBlock] = {};
  std::copy(row + done, row + size, rest);
  return sum + sum_of_block(rest, in_eights);
}

/// With the op's axes innermost, and all else in its own order whatever the layout in memory.
cpu::AxisGroups rows_of(const mil::Op& op) {
  const Shape& shape = op.shape("x");
  const std::vector<std::size_t> axes = mil::named_axes(op);
  cpu::AxisGroups rows;
  for (const bool inside : {false, true}) {
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if ((std::ranges::find(axes, axis) != axes.end()) != inside) continue;
      rows.order.push_back(static_cast<std::int64_t>(axis));
      (inside ? rows.size : rows.outer) *= shape[axis];
    }
  }
  return rows;
}

void softmax_of_row(const float* x, std::int64_t size, const FunctionTable& exp, bool in_eights,
                    float* y) {
  const float largest = *std::max_element(x, x + size);
  if (!std::isfinite(largest)) {
    std::fill_n(y, size, 0.0F);  // R31
    return;
  }
  for (std::int64_t i = 0; i < size; ++i) y[i] = exp(round_result(x[i] - largest));
  const float sum = round_significand(static_cast<float>(sum_of_row(y, size, in_eights)));
  const float inverse = round_result(1 / sum);
  for (std::int64_t i = 0; i < size; ++i) y[i] *= inverse;
}

}  // namespace

void plan_blockwise(OpContext& context) {
  const mil::Op& op = context.op();
  const bool in_eights = op.flag(kInEights);
  const cpu::AxisGroups rows = rows_of(op);
  const Slot x = context.input("x", rows.order);
  if (op.kind == "softmax") {
    const Slot y = context.output(0, rows.order);
    context.allow_in_place(y, x);
    context.emit([=, exp = &FunctionTable::of(Function::Exp)](const Frame& frame) {
      cpu::parallel_each(frame.threads(), rows.outer, rows.grain(), [&](std::int64_t row, int) {
        const std::int64_t at = row * rows.size;
        softmax_of_row(frame.at(x) + at, rows.size, *exp, in_eights, frame.at(y) + at);
      });
    });
    return;
  }
  const Slot y = context.output();
  const double count = op.kind == "reduce_mean" ? static_cast<double>(rows.size) : 1;
  context.emit([=](const Frame& frame) {
    cpu::parallel_each(frame.threads(), rows.outer, rows.grain(), [&](std::int64_t row, int) {
      frame.at(y)[row] = static_cast<float>(
          sum_of_row(frame.at(x) + row * rows.size, rows.size, in_eights) / count);
    });
  });
}

}  // namespace aneext::backends::emulator
