#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "backends/cpu/kernels/matmul/product.hpp"
#include "backends/cpu/plan/planner.hpp"
#include "backends/cpu/plan/strides.hpp"
#include "backends/cpu/weights/decompress.hpp"
#include "backends/emulator/kernels.hpp"
#include "core/dtype.hpp"
#include "mil/ops/window.hpp"

namespace aneext::backends::emulator {
namespace {

using cpu::BatchAxis;

constexpr float kDotProductLimit = 32768;

/// The strides are those of the dense operands, and of the result.
struct ProductAxes {
  std::vector<BatchAxis> rows;  // with the batch axes
  BatchAxis columns;
  BatchAxis depth;
};

ProductAxes matrix_axes(const mil::Op& op, Shape x, Shape y, Shape shape, Shape result) {
  const auto insert_unit = [](Shape& dims, std::ptrdiff_t from_end) {
    dims.insert(dims.end() - from_end, 1);
  };
  if (y.size() == 1) {
    for (Shape* dims : {&y, &shape, &result}) insert_unit(*dims, 0);
  }
  if (x.size() == 1) {
    for (Shape* dims : {&x, &shape, &result}) insert_unit(*dims, 1);
  }
  const std::size_t last = shape.size() - 1;
  Shape left = cpu::broadcast_strides(x, dense_strides(x), shape.size());
  Shape right = cpu::broadcast_strides(y, dense_strides(y), shape.size());
  const bool transpose_x = op.kind == "matmul" && op.flag("transpose_x");
  if (transpose_x) std::swap(left[last - 1], left[last]);
  if (op.kind == "linear" || op.flag("transpose_y")) std::swap(right[last - 1], right[last]);
  ProductAxes axes{{},
                   {shape[last], 0, right[last], result[last]},
                   {x[x.size() - (transpose_x ? 2 : 1)], left[last], right[last - 1]}};
  right[last - 1] = 0;
  for (std::size_t axis = 0; axis < last; ++axis)
    axes.rows.push_back({shape[axis], left[axis], right[axis], result[axis]});
  return axes;
}

bool is_pointwise(const mil::Op& conv) {
  const std::vector<mil::WindowAxis> axes = mil::window_axes(conv);
  return conv.integer("groups") == 1 && std::ranges::all_of(axes, [](const mil::WindowAxis& axis) {
           return axis.kernel == 1 && axis.stride == 1 && axis.input == axis.output;
         });
}

ProductAxes pointwise_axes(const Shape& x, const Shape& shape, const Shape& result) {
  const Shape left = dense_strides(x);
  ProductAxes axes{{}, {shape[1], 0, x[1], result[1]}, {x[1], left[1], 1}};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (axis != 1) axes.rows.push_back({shape[axis], left[axis], 0, result[axis]});
  }
  return axes;
}

float largest_magnitude(const float* values, std::int64_t count) {
  float largest = 0;
  for (std::int64_t i = 0; i < count; ++i) largest = std::max(largest, std::abs(values[i]));
  return largest;
}

float largest_magnitude(const mil::ConstantPtr& constant) {
  const auto reader = cpu::make_reader(constant);
  std::vector<float> chunk(4096);
  float largest = 0;
  for (std::int64_t first = 0, count = constant->count(); first < count;
       first += std::ssize(chunk)) {
    const std::int64_t length = std::min<std::int64_t>(std::ssize(chunk), count - first);
    reader->read(first, length, chunk.data());
    largest = std::max(largest, largest_magnitude(chunk.data(), length));
  }
  return largest;
}

/// Redoes, term by term, only the rows whose terms are large enough to reach the limit.
template <class Right>
void saturate_rows(const ProductAxes& axes, const float* left, const Right& right,
                   float largest_right, float* result) {
  std::int64_t rows = 1;
  for (const BatchAxis& axis : axes.rows) rows *= axis.size;
  const BatchAxis& depth = axes.depth;
  for (std::int64_t row = 0; row < rows; ++row) {
    const BatchAxis at = cpu::batch_offsets(axes.rows, row);
    float reach = 0;
    for (std::int64_t k = 0; k < depth.size; ++k) reach += std::abs(left[at.left + k * depth.left]);
    if (reach * largest_right < kDotProductLimit) continue;
    for (std::int64_t column = 0; column < axes.columns.size; ++column) {
      float sum = 0;
      for (std::int64_t k = 0; k < depth.size && std::abs(sum) < kDotProductLimit; ++k) {
        sum += left[at.left + k * depth.left] *
               right(at.right + column * axes.columns.right + k * depth.right);
      }
      if (std::abs(sum) >= kDotProductLimit) {
        result[at.result + column * axes.columns.result] =
            std::copysign(std::numeric_limits<float>::infinity(), sum);
      }
    }
  }
}

}  // namespace

void saturate_partial_sums(OpContext& context) {
  const mil::Op& op = context.op();
  const bool conv = op.kind == "conv";
  if (context.output_dtype() != DType::Float16 || (conv && !is_pointwise(op))) return;
  const mil::ValuePtr& factor = op.input(op.has("y") ? "y" : "weight");
  const cpu::Strided result = context.planner().locate(op.results[0]);
  const ProductAxes axes =
      conv ? pointwise_axes(op.shape("x"), context.output_shape(), result.strides)
           : matrix_axes(op, op.shape("x"), factor->type.shape, context.output_shape(),
                         result.strides);
  if (axes.depth.size < 2 || !is_float(op.type("x").dtype) || !is_float(factor->type.dtype)) return;
  const Slot left = context.input("x");
  if (context.is_constant(factor)) {
    const mil::ConstantPtr weights = context.constant(factor);
    const float largest = largest_magnitude(weights);
    context.emit([=](const Frame& frame) {
      const auto weight = [&](std::int64_t index) {
        return static_cast<float>(weights->number(index));
      };
      saturate_rows(axes, frame.at(left), weight, largest, frame.at(result.slot));
    });
    return;
  }
  const Slot right = context.input(factor);
  const std::int64_t count = element_count(factor->type.shape);
  context.emit([=](const Frame& frame) {
    const float* values = frame.at(right);
    saturate_rows(
        axes, frame.at(left), [&](std::int64_t index) { return values[index]; },
        largest_magnitude(values, count), frame.at(result.slot));
  });
}

}  // namespace aneext::backends::emulator
