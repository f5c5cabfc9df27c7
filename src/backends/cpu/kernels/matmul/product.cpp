#include "backends/cpu/kernels/matmul/product.hpp"

#include <algorithm>
#include <climits>
#include <utility>

#include "backends/cpu/thread_pool.hpp"

namespace aneext::backends::cpu {
namespace {

/// The multiply-adds that repay handing products to another thread.
constexpr std::int64_t kMinBatchWork = 1 << 17;

Gemm bind_product(const Product& product, const Frame& frame, std::int64_t index) {
  const BatchAxis at = batch_offsets(product.batch, index);
  Gemm gemm = product.gemm;
  gemm.left.data = frame.at(product.left) + at.left;
  if (!product.run_offsets.empty()) gemm.left.run_offsets = product.run_offsets.data();
  if (product.weights) {
    gemm.panels = product.weights->at(frame, at.right);
  } else {
    gemm.matrix.data = frame.at<std::byte>(product.right) + at.right * (gemm.matrix.half ? 2 : 4);
  }
  gemm.result = frame.at(product.result) + at.result;
  if (product.bias) gemm.bias = frame.at(product.bias) + at.bias;
  if (product.residual) gemm.residual = frame.at(product.residual) + at.result;
  return gemm;
}

bool suits_blas(const Gemm& gemm) {
  // Smaller products would not repay expanding the weights.
  return gemm.summation == Summation::Fastest && gemm.rows >= 32 && gemm.columns >= 32 &&
         gemm.depth >= 16 && gemm.result_stride <= INT_MAX && uses_blas();
}

void emit_integer_product(OpContext& context, const Product& product, const Weights& weights,
                          std::int64_t count) {
  const IntegerKernels kernels = integer_kernels(active_dot_product());
  const GemmSplit split = kernels.split(product.gemm, context.threads());
  const WorkerSlot scratch = context.worker_scratch(split.scratch_bytes);
  const LevelSlots slots(context);
  context.emit([=](const Frame& frame) {
    Levels levels = slots.at(frame);
    levels.excess = weights.excess().data();
    levels.excess_count = std::ssize(weights.excess());
    const Levels* const given = weights.left_form() == LeftForm::Levels ? &levels : nullptr;
    parallel_for(frame.threads(), count * split.tasks, [&](std::int64_t task, int worker) {
      kernels.run(bind_product(product, frame, task / split.tasks), given, split,
                  task % split.tasks, frame.at(scratch, worker));
    });
  });
}

}  // namespace

LevelSlots::LevelSlots(OpContext& context)
    : zero(context.input("level_zero")), scale(context.input("level_scale")) {
  if (context.op().has("level_middle"))
    middle = static_cast<float>(context.op().number("level_middle"));
}

void emit_product(OpContext& context, Product product) {
  Gemm& gemm = product.gemm;
  gemm.packed = product.weights.has_value();
  if (product.weights) gemm.panels = product.weights->format();
  std::int64_t count = 1;
  for (const BatchAxis& axis : product.batch) count = checked_mul(count, axis.size);
  const std::int64_t work = checked_mul(gemm.rows * gemm.columns, gemm.depth);
  context.add_work(checked_mul(work, count));
  if (product.weights && product.weights->left_form() != LeftForm::Floats) {
    return emit_integer_product(context, product, *product.weights, count);
  }

  gemm.summation = summation_of(context.op());
  const GemmKernels& kernels = gemm.summation >= Summation::FixedPoint ? fixed_gemm_kernels()
                               : suits_blas(gemm)                      ? blas_gemm_kernels()
                                                                       : gemm_kernels();
  const int threads = context.threads();
  const bool batch_suffices = count % threads == 0 || count >= std::int64_t{4} * threads;
  const GemmSplit split = kernels.split(gemm, batch_suffices ? 1 : threads);
  const WorkerSlot scratch =
      split.scratch_bytes > 0 ? context.worker_scratch(split.scratch_bytes) : WorkerSlot{};
  const std::int64_t tasks = count * split.tasks;
  const std::int64_t grain = std::max<std::int64_t>(kMinBatchWork / (work + 1024), 1);
  const std::int64_t pieces = split.tasks > 1 ? tasks : ceil_div(count, grain);

  context.emit([=, run = kernels.run, product = std::move(product)](const Frame& frame) {
    parallel_for(frame.threads(), pieces, [&](std::int64_t piece, int worker) {
      for (std::int64_t task = piece * tasks / pieces; task < (piece + 1) * tasks / pieces;
           ++task) {
        run(bind_product(product, frame, task / split.tasks), split, task % split.tasks,
            scratch.first ? frame.at(scratch, worker) : nullptr);
      }
    });
  });
}

Activation fused_activation(const mil::Op& op, std::string_view name) {
  return op.has(name) ? static_cast<Activation>(op.integer(name)) : Activation::None;
}

Summation summation_of(const mil::Op& op) {
  return op.has("summation") ? static_cast<Summation>(op.integer("summation")) : Summation::Fastest;
}

}  // namespace aneext::backends::cpu
