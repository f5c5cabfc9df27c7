#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "backends/cpu/kernels/reduction/axis_groups.hpp"
#include "backends/cpu/kernels/registry.hpp"
#include "backends/cpu/microkernels/reduce.hpp"
#include "backends/cpu/thread_pool.hpp"
#include "mil/ops/axes.hpp"

namespace aneext::backends::cpu {
namespace {

/// An operand and a result of the same rows, in the same memory where that is free.
struct RowPass {
  RowPass(OpContext& context, AxisGroups rows)
      : groups(std::move(rows)),
        x(context.input("x", groups.order)),
        y(context.output(0, groups.order)) {
    context.allow_in_place(y, x);
  }

  /// Calls `body(x, y, first row, rows)` on runs of rows.
  template <class Body>
  void run(const Frame& frame, const Body& body) const {
    parallel_ranges(frame.threads(), groups.outer, groups.grain(),
                    [&](std::int64_t begin, std::int64_t end, int) {
                      const std::int64_t offset = begin * groups.size;
                      body(frame.at(x) + offset, frame.at(y) + offset, begin, end - begin);
                    });
  }

  AxisGroups groups;
  Slot x;
  Slot y;
};

std::vector<std::size_t> axes_from(std::size_t first, std::size_t rank) {
  std::vector<std::size_t> axes(rank - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

void plan_column_softmax(OpContext& context, const AxisGroups& groups) {
  const RowPass pass(context, groups);
  context.emit([pass, softmax = reduce_kernels().softmax_columns](const Frame& frame) {
    pass.groups.for_columns(frame, [&](std::int64_t offset, std::int64_t, std::int64_t count) {
      softmax(frame.at(pass.x) + offset, pass.groups.size, pass.groups.inner, count,
              frame.at(pass.y) + offset);
    });
  });
}

void plan_softmax(OpContext& context) {
  const std::vector<std::size_t> axes = mil::named_axes(context.op());
  // Long columns would not stay in the cache between the passes over them.
  const AxisGroups as_it_lies = group_in_place(context, axes);
  if (as_it_lies.inner >= 8 && as_it_lies.size <= 256)
    return plan_column_softmax(context, as_it_lies);
  const RowPass pass(context, group_as_rows(context, axes));
  context.emit([pass, softmax = reduce_kernels().softmax](const Frame& frame) {
    pass.run(frame, [&](const float* x, float* y, std::int64_t, std::int64_t rows) {
      softmax(x, rows, pass.groups.size, y);
    });
  });
}

// The maximum is taken off on its own: beside a large one, the logarithm would be rounded away.
void plan_log_softmax(OpContext& context) {
  const RowPass pass(context, group_as_rows(context, mil::named_axes(context.op())));
  context.emit([pass, kernels = &reduce_kernels()](const Frame& frame) {
    const std::int64_t size = pass.groups.size;
    pass.run(frame, [&](const float* x, float* y, std::int64_t, std::int64_t rows) {
      for (const float* end = x + rows * size; x != end; x += size, y += size) {
        float shift = 0;
        kernels->fold_rows(Fold::Maximum, x, 1, size, &shift);
        std::transform(x, x + size, y, [shift](float value) { return value - shift; });
        kernels->log_sum_exp(y, 1, size, &shift);
        // The maximum adds 1 to the sum, which rounds away the others: the whole of a small loss.
        if (float* top = shift < 0.1F ? std::find(y, y + size, 0.0F) : y + size; top != y + size) {
          *top = std::numeric_limits<float>::lowest();
          kernels->log_sum_exp(y, 1, size, &shift);
          *top = 0;
          shift = std::log1p(std::exp(shift));
        }
        std::transform(y, y + size, y, [shift](float value) { return value - shift; });
      }
    });
  });
}

void plan_row_norm(OpContext& context) {
  const mil::Op& op = context.op();
  const std::size_t rank = op.type("x").rank();
  const bool l2 = op.kind == "l2_norm";
  const RowPass pass(context,
                     group_as_rows(context, l2 ? axes_from(rank - 3, rank) : mil::named_axes(op)));
  const bool centered = op.kind == "layer_norm";
  const float weight = l2 ? 1 : 1 / static_cast<float>(pass.groups.size);
  const Slot epsilon = context.input("epsilon");
  const Slot gamma = context.input("gamma");
  const Slot beta = context.input("beta");
  context.emit([=, normalize = reduce_kernels().normalize](const Frame& frame) {
    const RowNorm norm{centered, weight, *frame.at(epsilon), frame.at(gamma), frame.at(beta)};
    pass.run(frame, [&](const float* x, float* y, std::int64_t, std::int64_t rows) {
      normalize(norm, x, rows, pass.groups.size, y);
    });
  });
}

void plan_instance_norm(OpContext& context) {
  const Shape& shape = context.output_shape();
  const std::int64_t channels = shape[1];
  const std::int64_t size = element_count(Dims(shape).subspan(2));
  const RowPass pass(context, {{}, shape[0] * channels, size});
  const Slot epsilon = context.input("epsilon");
  const Slot gamma = context.input("gamma");
  const Slot beta = context.input("beta");
  context.emit([=, normalize = reduce_kernels().normalize](const Frame& frame) {
    pass.run(frame, [&](const float* x, float* y, std::int64_t first, std::int64_t rows) {
      RowNorm norm{true, 1 / static_cast<float>(size), *frame.at(epsilon)};
      for (std::int64_t row = 0; row < rows; ++row) {
        if (gamma) norm.scale = frame.at(gamma)[(first + row) % channels];
        if (beta) norm.shift = frame.at(beta)[(first + row) % channels];
        normalize(norm, x + row * size, 1, size, y + row * size);
      }
    });
  });
}

void plan_local_response_norm(OpContext& context) {
  const mil::Op& op = context.op();
  const AxisGroups groups = group_as_rows(context, {1});
  const std::int64_t window = op.integer("size");
  const auto alpha = static_cast<float>(op.number("alpha") / static_cast<double>(window));
  const auto beta = static_cast<float>(op.number("beta"));
  const auto k = static_cast<float>(op.number("k"));
  const Slot x = context.input("x", groups.order);
  const Slot y = context.output(0, groups.order);
  context.add_work(200 * groups.outer * groups.size);
  context.emit([=](const Frame& frame) {
    const auto normalize = [&](std::int64_t i, int) {
      const std::int64_t channel = i % groups.size;
      const float* const centre = frame.at(x) + i;
      const float* const last = centre + std::min((window - 1) / 2, groups.size - 1 - channel);
      const float* const first = centre - std::min(window / 2, channel);
      const float sum = std::inner_product(first, last + 1, first, 0.0F);
      frame.at(y)[i] = *centre * std::pow(k + alpha * sum, -beta);
    };
    parallel_each(frame.threads(), groups.outer * groups.size, 512, normalize);
  });
}

}  // namespace

void add_normalization_kernels(KernelTable& table) {
  table["softmax"] = plan_softmax;
  table["log_softmax"] = plan_log_softmax;
  table["layer_norm"] = table["rms_norm"] = table["l2_norm"] = plan_row_norm;
  table["instance_norm"] = plan_instance_norm;
  table["local_response_norm"] = plan_local_response_norm;
}

}  // namespace aneext::backends::cpu
