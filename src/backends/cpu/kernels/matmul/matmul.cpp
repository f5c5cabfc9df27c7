#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "backends/cpu/kernels/integers.hpp"
#include "backends/cpu/kernels/matmul/product.hpp"
#include "backends/cpu/kernels/registry.hpp"
#include "backends/cpu/plan/strides.hpp"
#include "backends/cpu/thread_pool.hpp"
#include "core/dtype.hpp"
#include "core/text.hpp"

namespace aneext::backends::cpu {
namespace {

/// One operand of a product, and the role of each of its axes. The axis -1 is absent: of size 1.
struct Factor {
  mil::ValuePtr value;
  std::int64_t depth_axis;
  std::int64_t free_axis;  ///< The rows of a left operand, or the columns of a right one.
  Shape batch_axes = {};   ///< One for each batch axis of the result.

  const Shape& shape() const { return value->type.shape; }
  std::int64_t size(std::int64_t axis) const { return axis < 0 ? 1 : shape()[axis]; }
  std::int64_t stride(const Shape& strides, std::int64_t axis) const {
    return size(axis) == 1 ? 0 : strides[axis];
  }
};

/// The order of `rank` axes in which `axis` is innermost.
AxisOrder innermost(std::int64_t axis, std::size_t rank) {
  AxisOrder order = first_axes(rank);
  std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
  return order;
}

/// An operand dense in `order`, as floats even if it is of an integer type.
Slot float_input(OpContext& context, const mil::ValuePtr& value, const AxisOrder& order = {}) {
  const Slot given = context.input(value, order);
  if (is_float(value->type.dtype)) return given;
  const std::int64_t count = element_count(value->type.shape);
  const Slot floats = context.scratch(count * sizeof(float));
  const bool is_uint32 = value->type.dtype == DType::UInt32;
  context.emit([=](const Frame& frame) {
    if (is_uint32) {
      std::copy_n(frame.at<std::uint32_t>(given), count, frame.at(floats));
    } else {
      std::copy_n(frame.at<std::int32_t>(given), count, frame.at(floats));
    }
  });
  return floats;
}

Strided left_operand(OpContext& context, const Factor& x) {
  if (is_float(x.value->type.dtype)) {
    Strided view = context.view(x.value);
    if (x.size(x.depth_axis) <= 1 || view.strides[x.depth_axis] == 1) return view;
  }
  const AxisOrder order = innermost(x.depth_axis, x.shape().size());
  return {float_input(context, x.value, order), strides_in_order(x.shape(), order)};
}

/// The values that levels stand for, with the depth innermost.
Strided expand_levels(OpContext& context, const Factor& x) {
  const AxisOrder order = innermost(x.depth_axis, x.shape().size());
  const std::int64_t count = element_count(x.shape());
  const Slot from = context.input(x.value, order);
  const Slot to = context.scratch(count * sizeof(float));
  context.emit([=, slots = LevelSlots(context)](const Frame& frame) {
    const Levels levels = slots.at(frame);
    std::transform(frame.at(from), frame.at(from) + count, frame.at(to),
                   [levels](float level) { return (level - levels.zero) * levels.scale; });
  });
  return {to, strides_in_order(x.shape(), order)};
}

LeftForm left_form_of(const mil::Op& op) {
  if (op.has("level_middle")) return LeftForm::Levels;
  return op.has("may_round") ? LeftForm::RoundedBlocks : LeftForm::Floats;
}

/// Sets the product's right operand, and gives the strides of its batch axes.
Shape bind_right_operand(OpContext& context, const Factor& y, Product& product) {
  Shape strides = dense_strides(y.shape());
  const std::int64_t matrix_size = y.size(y.depth_axis) * y.size(y.free_axis);
  const auto rank = static_cast<std::int64_t>(strides.size());
  const bool stacked = y.depth_axis >= rank - 2 && (y.free_axis < 0 || y.free_axis >= rank - 2);
  if (context.is_constant(y.value) && stacked && matrix_size > 0) {
    product.weights.emplace(context, y.value,
                            WeightLayout{.depth = y.size(y.depth_axis),
                                         .columns = y.size(y.free_axis),
                                         .depth_stride = strides[y.depth_axis],
                                         .column_stride = y.stride(strides, y.free_axis),
                                         .matrices = element_count(y.shape()) / matrix_size,
                                         .matrix_stride = matrix_size},
                            y.depth_axis, left_form_of(context.op()));
    for (std::int64_t& stride : strides) stride /= matrix_size;
    return strides;
  }
  const Strided view = is_float(y.value->type.dtype)
                           ? context.view(y.value, {.half = true})
                           : Strided{float_input(context, y.value), strides};
  product.right = view.slot;
  product.gemm.matrix = {nullptr, view.dtype == DType::Float16, view.strides[y.depth_axis],
                         y.stride(view.strides, y.free_axis)};
  return view.strides;
}

/// Turns the last batch axes into more rows, where they share the right operand.
void fold_batch_into_rows(Product& product) {
  Gemm& gemm = product.gemm;
  std::int64_t outer_size = gemm.rows;
  for (int inner = 0; !product.batch.empty(); product.batch.pop_back()) {
    const BatchAxis& axis = product.batch.back();
    if (axis.size == 1) continue;
    if (axis.right != 0 || axis.result != gemm.rows * gemm.result_stride) return;
    if (outer_size == 1) gemm.left.stride = axis.left;
    if (axis.left != outer_size * gemm.left.stride) {
      if (inner == Rows::kInnerAxes) return;
      gemm.left.inner_sizes[inner] = std::exchange(outer_size, 1);
      gemm.left.inner_strides[inner++] = std::exchange(gemm.left.stride, axis.left);
    }
    outer_size *= axis.size;
    gemm.rows *= axis.size;
  }
}

/// The result lies in `order`, in which it has the batch axes, then the rows, then the columns.
void plan_float_product(OpContext& context, const Factor& x, const Factor& y,
                        const AxisOrder& order) {
  Product product = {.gemm = {.rows = x.size(x.free_axis),
                              .columns = y.size(y.free_axis),
                              .depth = x.size(x.depth_axis),
                              .result_stride = y.size(y.free_axis),
                              .activation = fused_activation(context.op())}};
  const Shape right_strides = bind_right_operand(context, y, product);
  const bool takes_floats = !product.weights || product.weights->left_form() == LeftForm::Floats;
  const Strided left = takes_floats && left_form_of(context.op()) == LeftForm::Levels
                           ? expand_levels(context, x)
                           : left_operand(context, x);
  product.left = left.slot;
  product.gemm.left.stride = x.stride(left.strides, x.free_axis);
  product.batch.resize(x.batch_axes.size());
  std::int64_t result_stride = product.gemm.rows * product.gemm.columns;
  for (std::size_t i = product.batch.size(); i-- > 0; result_stride *= product.batch[i].size) {
    product.batch[i] = {std::max(x.size(x.batch_axes[i]), y.size(y.batch_axes[i])),
                        x.stride(left.strides, x.batch_axes[i]),
                        y.stride(right_strides, y.batch_axes[i]), result_stride};
  }
  fold_batch_into_rows(product);
  if (context.op().has("bias")) product.bias = float_input(context, context.op().input("bias"));
  product.residual = context.input("residual", order);
  product.result = context.output(0, order);
  emit_product(context, std::move(product));
}

/// Narrow types and uint32 wrap. Any other result raises if int32 cannot hold it.
void plan_integer_product(OpContext& context, const Factor& x, const Factor& y) {
  const mil::Op& op = context.op();
  if (is_float(x.value->type.dtype) || is_float(y.value->type.dtype) ||
      (op.has("bias") && is_float(op.type("bias").dtype))) {
    fail("the result is of an integer type, so the operands must be too");
  }
  const Strided left = context.view(x.value);
  const Strided right = context.view(y.value);
  const Slot bias = context.input("bias");
  const Slot result = context.output();
  const std::int64_t depth = x.size(x.depth_axis);
  const std::int64_t columns = y.size(y.free_axis);
  const std::int64_t rows = element_count(context.output_shape()) / columns;
  context.add_work(checked_mul(rows * columns, depth));

  std::vector<BatchAxis> axes = {{x.size(x.free_axis), x.stride(left.strides, x.free_axis)}};
  for (std::size_t i = x.batch_axes.size(); i-- > 0;) {
    axes.push_back({std::max(x.size(x.batch_axes[i]), y.size(y.batch_axes[i])),
                    x.stride(left.strides, x.batch_axes[i]),
                    y.stride(right.strides, y.batch_axes[i])});
  }
  const std::int64_t left_step = left.strides[x.depth_axis];
  const std::int64_t right_step = right.strides[y.depth_axis];
  const std::int64_t column_step = y.stride(right.strides, y.free_axis);
  const IntegerType left_type(x.value->type.dtype);
  const IntegerType right_type(y.value->type.dtype);
  const IntegerType bias_type(bias ? op.type("bias").dtype : DType::Int32);
  const IntegerType result_type(context.output_dtype());
  const WorkerSlot scratch =
      context.worker_scratch(static_cast<std::size_t>(columns) * sizeof(std::int64_t));
  context.emit([=](const Frame& frame) {
    const auto multiply_row = [&](std::int64_t row, int worker) {
      const auto* a = frame.at<std::int32_t>(left.slot);
      const auto* b = frame.at<std::int32_t>(right.slot);
      for (std::int64_t rest = row; const BatchAxis& axis : axes) {
        a += rest % axis.size * axis.left;
        b += rest % axis.size * axis.right;
        rest /= axis.size;
      }
      auto* const sums = frame.at<std::int64_t>(scratch, worker);
      for (std::int64_t n = 0; n < columns; ++n) {
        sums[n] = bias ? bias_type.widen(frame.at<std::int32_t>(bias)[n]) : 0;
      }
      bool overflowed = false;
      for (std::int64_t k = 0; k < depth; ++k) {
        const auto factor = static_cast<std::uint64_t>(left_type.widen(a[k * left_step]));
        for (std::int64_t n = 0; n < columns; ++n) {
          const std::uint64_t term = factor * right_type.widen(b[k * right_step + n * column_step]);
          overflowed |= __builtin_add_overflow(sums[n], static_cast<std::int64_t>(term), &sums[n]);
        }
      }
      if (overflowed && !result_type.wraps()) fail_int32_overflow();
      for (std::int64_t n = 0; n < columns; ++n) {
        frame.at<std::int32_t>(result)[row * columns + n] = result_type.narrow(sums[n]);
      }
    };
    parallel_each(frame.threads(), rows, 16384 / (columns * depth + 1), multiply_row);
  });
}

void plan_matrix_product(OpContext& context, Factor x, Factor y) {
  const std::size_t batch_rank = std::max({x.shape().size(), y.shape().size(), std::size_t{2}}) - 2;
  for (Factor* factor : {&x, &y}) {
    factor->batch_axes.resize(batch_rank);
    std::iota(factor->batch_axes.begin(), factor->batch_axes.end(),
              std::ssize(factor->shape()) - 2 - static_cast<std::int64_t>(batch_rank));
  }
  if (!is_float(context.output_dtype())) return plan_integer_product(context, x, y);

  // Only a right operand is packed, so weights on the left change sides, and the result with them.
  const bool weights_on_left = context.is_constant(x.value) && !context.is_constant(y.value);
  if (!weights_on_left || context.op().has("bias") ||
      left_form_of(context.op()) != LeftForm::Floats)
    return plan_float_product(context, x, y, {});
  const std::size_t rank = context.output_shape().size();
  const bool matrices = x.free_axis >= 0 && y.free_axis >= 0;
  plan_float_product(context, y, x,
                     matrices ? innermost(static_cast<std::int64_t>(rank) - 2, rank) : AxisOrder{});
}

/// An operand whose matrices are its last two axes. A vector has only the depth.
Factor matrix_factor(const mil::ValuePtr& value, bool depth_last) {
  const std::int64_t last = std::ssize(value->type.shape) - 1;
  return depth_last || last == 0 ? Factor{value, last, last - 1} : Factor{value, last - 1, last};
}

}  // namespace

void plan_linear(OpContext& context) {
  const mil::Op& op = context.op();
  plan_matrix_product(context, matrix_factor(op.input("x"), true),
                      matrix_factor(op.input("weight"), true));
}

void plan_matmul(OpContext& context) {
  const mil::Op& op = context.op();
  plan_matrix_product(context, matrix_factor(op.input("x"), !op.flag("transpose_x")),
                      matrix_factor(op.input("y"), op.flag("transpose_y")));
}

// MIL has only "nchw,nwhu->nchu", with or without n.
void plan_einsum(OpContext& context) {
  const std::vector<mil::ValuePtr>& values = context.op().inputs("values");
  const std::int64_t n = std::ssize(context.output_shape()) - 4;
  AxisOrder order = {n + 2, n + 1, n + 3};
  if (n == 0) order.insert(order.begin(), n);
  plan_float_product(context, {values[0], n + 3, n + 1, {n, n + 2}},
                     {values[1], n + 1, n + 3, {n, n + 2}}, order);
}

}  // namespace aneext::backends::cpu
