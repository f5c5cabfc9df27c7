#include <algorithm>

#include "backends/cpu/kernels/around_axis.hpp"
#include "backends/cpu/kernels/integers.hpp"
#include "backends/cpu/kernels/registry.hpp"
#include "backends/cpu/thread_pool.hpp"
#include "core/dtype.hpp"
#include "mil/ops/axes.hpp"

namespace aneext::backends::cpu {
namespace {

constexpr std::uint32_t kSignBit = 0x80000000U;

/// Bits that order as the element does, with NaN above infinity and -0 equal to 0.
std::uint32_t sort_key(std::uint32_t bits, bool floats) {
  if (!floats) return bits ^ kSignBit;
  const std::uint32_t magnitude = bits & ~kSignBit;
  if (magnitude > 0x7f800000U) return ~0U;
  return bits == magnitude ? kSignBit + magnitude : kSignBit - magnitude;
}

/// Puts the `kept` least of `size` entries first, in order.
void sort_least(std::uint64_t* entries, std::int64_t kept, std::int64_t size) {
  if (kept * 64 < size) {
    std::partial_sort(entries, entries + kept, entries + size);
    return;
  }
  std::nth_element(entries, entries + kept, entries + size);
  std::sort(entries, entries + kept);
}

// Equal elements keep their order, in either direction.
void plan_sort(OpContext& context) {
  const mil::Op& op = context.op();
  const std::size_t axis = mil::axis_of(op);
  const AroundAxis lanes(op.shape("x"), axis);
  const std::int64_t kept = context.output_shape()[axis];
  const bool floats = is_float(op.type("x").dtype);
  const std::uint32_t flip =
      (op.flag("ascending") ? 0U : ~0U) ^ (op.type("x").dtype == DType::UInt32 ? kSignBit : 0U);
  const Slot x = context.input("x");
  const bool topk = op.kind == "topk";
  const Slot values = topk ? context.output() : Slot{};
  const Slot indices = !topk                   ? context.output()
                       : op.results.size() > 1 ? context.output(1)
                                               : Slot{};
  const WorkerSlot scratch =
      context.worker_scratch(static_cast<std::size_t>(lanes.size) * sizeof(std::uint64_t));
  context.add_work(16 * lanes.outer * lanes.size * lanes.inner);
  context.emit([=](const Frame& frame) {
    const auto sort_lane = [&](std::int64_t lane, int worker) {
      auto* entries = frame.at<std::uint64_t>(scratch, worker);
      const std::int64_t column = lane % lanes.inner;
      const std::uint32_t* in = frame.at<std::uint32_t>(x) + (lane - column) * lanes.size + column;
      for (std::int64_t i = 0; i < lanes.size; ++i) {
        entries[i] = std::uint64_t{sort_key(in[i * lanes.inner], floats) ^ flip} << 32 |
                     static_cast<std::uint32_t>(i);
      }
      sort_least(entries, kept, lanes.size);
      for (std::int64_t i = 0; i < kept; ++i) {
        const std::int64_t at = (lane - column) * kept + column + i * lanes.inner;
        const auto index = static_cast<std::uint32_t>(entries[i]);
        if (values) frame.at<std::uint32_t>(values)[at] = in[index * lanes.inner];
        if (indices) frame.at<std::uint32_t>(indices)[at] = index;
      }
    };
    parallel_each(frame.threads(), lanes.outer * lanes.inner, grain_for(8 * lanes.size), sort_lane);
  });
}

template <class T, class Sum, class Narrow>
void accumulate_lanes(const T* x, T* y, Sum* sums, const AroundAxis& lanes, bool exclusive,
                      bool reverse, Narrow narrow) {
  for (std::int64_t outer = 0; outer < lanes.outer; ++outer) {
    std::fill_n(sums, lanes.inner, Sum{0});
    for (std::int64_t i = 0; i < lanes.size; ++i) {
      const std::int64_t row =
          (outer * lanes.size + (reverse ? lanes.size - 1 - i : i)) * lanes.inner;
      for (std::int64_t column = 0; column < lanes.inner; ++column) {
        const Sum before = sums[column];
        sums[column] += x[row + column];
        y[row + column] = narrow(exclusive ? before : sums[column]);
      }
    }
  }
}

void plan_cumsum(OpContext& context) {
  const mil::Op& op = context.op();
  const AroundAxis lanes(op.shape("x"), mil::axis_of(op));
  const bool exclusive = op.flag("exclusive");
  const bool reverse = op.flag("reverse");
  const DType dtype = context.output_dtype();
  const Slot x = context.input("x");
  const Slot y = context.output();
  const Slot sums = context.scratch(static_cast<std::size_t>(lanes.inner) * sizeof(double));
  if (is_float(dtype)) {
    return context.emit([=](const Frame& frame) {
      accumulate_lanes(frame.at(x), frame.at(y), frame.at<double>(sums), lanes, exclusive, reverse,
                       [](double sum) { return static_cast<float>(sum); });
    });
  }
  context.emit([=, type = IntegerType(dtype)](const Frame& frame) {
    accumulate_lanes(frame.at<std::int32_t>(x), frame.at<std::int32_t>(y),
                     frame.at<std::int64_t>(sums), lanes, exclusive, reverse,
                     [type](std::int64_t sum) { return type.narrow(sum); });
  });
}

}  // namespace

void add_scan_kernels(KernelTable& table) {
  table["argsort"] = plan_sort;
  table["topk"] = plan_sort;
  table["cumsum"] = plan_cumsum;
}

}  // namespace aneext::backends::cpu
