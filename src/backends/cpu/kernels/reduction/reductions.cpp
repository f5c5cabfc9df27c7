#include <algorithm>
#include <cmath>
#include <string_view>

#include "backends/cpu/kernels/integers.hpp"
#include "backends/cpu/kernels/reduction/axis_groups.hpp"
#include "backends/cpu/kernels/registry.hpp"
#include "backends/cpu/microkernels/reduce.hpp"
#include "backends/cpu/thread_pool.hpp"
#include "core/dtype.hpp"
#include "core/text.hpp"
#include "mil/ops/axes.hpp"

namespace aneext::backends::cpu {
namespace {

enum class Finish : std::uint8_t { None, Mean, Root, Log, LogOfExps };

struct Reduction {
  std::string_view kind;
  Fold fold;
  Finish finish = Finish::None;
};

constexpr Reduction kReductions[] = {
    {"reduce_l1_norm", Fold::SumOfMagnitudes},
    {"reduce_l2_norm", Fold::SumOfSquares, Finish::Root},
    {"reduce_log_sum", Fold::Sum, Finish::Log},
    {"reduce_log_sum_exp", Fold::Sum, Finish::LogOfExps},
    {"reduce_max", Fold::Maximum},
    {"reduce_mean", Fold::Sum, Finish::Mean},
    {"reduce_min", Fold::Minimum},
    {"reduce_prod", Fold::Product},
    {"reduce_sum", Fold::Sum},
    {"reduce_sum_square", Fold::SumOfSquares},
};

/// The result, with the axes that remain in the order that they have in the operand.
Slot reduced_output(OpContext& context, const AxisGroups& groups,
                    const std::vector<std::size_t>& axes) {
  if (context.output_shape().size() == groups.order.size()) return context.output(0, groups.order);
  AxisOrder order;
  for (const std::int64_t axis : groups.order) {
    const auto next = std::lower_bound(axes.begin(), axes.end(), static_cast<std::size_t>(axis));
    if (next != axes.end() && *next == static_cast<std::size_t>(axis)) continue;
    order.push_back(axis - (next - axes.begin()));
  }
  return context.output(0, order);
}

void finish_floats(Finish finish, std::int64_t size, float* y, std::int64_t count) {
  if (finish == Finish::Mean) {
    for (std::int64_t i = 0; i < count; ++i) y[i] /= static_cast<float>(size);
  } else if (finish == Finish::Root) {
    for (std::int64_t i = 0; i < count; ++i) y[i] = std::sqrt(y[i]);
  } else if (finish == Finish::Log) {
    for (std::int64_t i = 0; i < count; ++i) y[i] = std::log(y[i]);
  }
}

Thunk fold_rows_step(Reduction reduction, const AxisGroups& groups, Slot x, Slot y) {
  return [=, &kernels = reduce_kernels()](const Frame& frame) {
    parallel_ranges(frame.threads(), groups.outer, 4 * groups.grain(),
                    [&](std::int64_t begin, std::int64_t end, int) {
                      const float* const from = frame.at(x) + begin * groups.size;
                      float* const to = frame.at(y) + begin;
                      if (reduction.finish == Finish::LogOfExps) {
                        return kernels.log_sum_exp(from, end - begin, groups.size, to);
                      }
                      kernels.fold_rows(reduction.fold, from, end - begin, groups.size, to);
                      finish_floats(reduction.finish, groups.size, to, end - begin);
                    });
  };
}

Thunk fold_columns_step(Reduction reduction, const AxisGroups& groups, Slot x, Slot y) {
  return [=, &kernels = reduce_kernels()](const Frame& frame) {
    groups.for_columns(frame, [&](std::int64_t offset, std::int64_t index, std::int64_t count) {
      float* const to = frame.at(y) + index;
      kernels.fold_columns(reduction.fold, frame.at(x) + offset, groups.size, groups.inner, count,
                           to);
      finish_floats(reduction.finish, groups.size, to, count);
    });
  };
}

/// Sums and products are exact in their low bits; the other results are truncated.
std::int64_t fold_integers(Reduction reduction, const std::int32_t* x, std::int64_t size,
                           IntegerType type, IntegerRange range) {
  std::int64_t low = range.max;
  std::int64_t high = range.min;
  std::uint64_t total = reduction.fold == Fold::Product ? 1 : 0;
  auto estimate = static_cast<double>(total);  // Of a total that can pass even 64 bits.
  for (std::int64_t i = 0; i < size; ++i) {
    const std::int64_t value = type.widen(x[i]);
    const auto bits = static_cast<std::uint64_t>(value);
    low = std::min(low, value);
    high = std::max(high, value);
    if (reduction.fold == Fold::Product) {
      total *= bits;
      estimate *= static_cast<double>(value);
    } else if (reduction.fold == Fold::SumOfSquares) {
      total += bits * bits;
      estimate += static_cast<double>(bits * bits);
    } else {
      total += reduction.fold == Fold::SumOfMagnitudes && value < 0 ? -bits : bits;
    }
  }
  if (reduction.fold == Fold::Maximum) return high;
  if (reduction.fold == Fold::Minimum) return low;
  const auto sum = static_cast<std::int64_t>(total);
  if (reduction.finish == Finish::None) {
    if (!type.wraps() && std::abs(estimate) > 0x1p32) fail_int32_overflow();
    return sum;
  }
  if (reduction.finish == Finish::Mean) return size == 0 ? 0 : sum / size;

  double real = 0;
  for (std::int64_t i = 0; i < size; ++i) {
    const auto value = static_cast<double>(type.widen(x[i]));
    real += reduction.finish == Finish::Root  ? value * value
            : reduction.finish == Finish::Log ? value
                                              : std::exp(value - static_cast<double>(high));
  }
  real = reduction.finish == Finish::Root ? std::sqrt(real) : std::log(real);
  if (reduction.finish == Finish::LogOfExps) real += static_cast<double>(high);
  if (!std::isfinite(real)) fail<InputError>("the result, ", real, ", is not an integer");
  return static_cast<std::int64_t>(real);
}

Thunk fold_integers_step(Reduction reduction, const AxisGroups& groups, DType dtype, Slot x,
                         Slot y) {
  return [=, type = IntegerType(dtype), range = integer_range(dtype)](const Frame& frame) {
    for (std::int64_t row = 0; row < groups.outer; ++row) {
      frame.at<std::int32_t>(y)[row] = type.narrow(fold_integers(
          reduction, frame.at<std::int32_t>(x) + row * groups.size, groups.size, type, range));
    }
  };
}

void plan_reduction(OpContext& context) {
  const mil::Op& op = context.op();
  const Reduction reduction = *std::ranges::find(kReductions, op.kind, &Reduction::kind);
  const std::vector<std::size_t> axes = mil::named_axes(op);
  const DType dtype = context.output_dtype();
  const AxisGroups groups = is_float(dtype) && reduction.finish != Finish::LogOfExps
                                ? group_in_place(context, axes)
                                : group_as_rows(context, axes);
  const Slot x = context.input("x", groups.order);
  const Slot y = reduced_output(context, groups, axes);
  context.emit(!is_float(dtype)    ? fold_integers_step(reduction, groups, dtype, x, y)
               : groups.inner == 1 ? fold_rows_step(reduction, groups, x, y)
                                   : fold_columns_step(reduction, groups, x, y));
}

template <class T>
std::int64_t find_integer_extreme(Fold fold, const float* row, std::int64_t size) {
  const auto* const x = reinterpret_cast<const T*>(row);
  return (fold == Fold::Maximum ? std::max_element(x, x + size) : std::min_element(x, x + size)) -
         x;
}

/// It gives the first of equals, and a NaN beats every number, as in NumPy.
void plan_arg_reduction(OpContext& context) {
  const std::vector<std::size_t> axes = mil::named_axes(context.op());
  const AxisGroups groups = group_as_rows(context, axes);
  const DType dtype = context.op().type("x").dtype;
  const auto find = is_float(dtype)          ? reduce_kernels().find_extreme
                    : dtype == DType::UInt32 ? find_integer_extreme<std::uint32_t>
                                             : find_integer_extreme<std::int32_t>;
  const Fold fold = context.op().kind == "reduce_argmax" ? Fold::Maximum : Fold::Minimum;
  const Slot x = context.input("x", groups.order);
  const Slot y = reduced_output(context, groups, axes);
  context.emit([=](const Frame& frame) {
    const auto search_row = [&](std::int64_t row, int) {
      frame.at<std::int32_t>(y)[row] =
          static_cast<std::int32_t>(find(fold, frame.at(x) + row * groups.size, groups.size));
    };
    parallel_each(frame.threads(), groups.outer, groups.grain(), search_row);
  });
}

}  // namespace

void add_reduction_kernels(KernelTable& table) {
  for (const Reduction& reduction : kReductions) table[reduction.kind] = plan_reduction;
  table["reduce_argmax"] = table["reduce_argmin"] = plan_arg_reduction;
}

}  // namespace aneext::backends::cpu
