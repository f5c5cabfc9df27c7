#include "backends/cpu/kernels/matmul/product.hpp"

#include <algorithm>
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

}  // namespace

void emit_product(OpContext& context, Product product) {
  Gemm& gemm = product.gemm;
  gemm.packed = product.weights.has_value();
  if (product.weights) gemm.panels = product.weights->format();
  std::int64_t count = 1;
  for (const BatchAxis& axis : product.batch) count = checked_mul(count, axis.size);
  const std::int64_t work = checked_mul(gemm.rows * gemm.columns, gemm.depth);
  context.add_work(checked_mul(work, count));

  gemm.summation = summation_of(context.op());
  const GemmKernels& kernels =
      gemm.summation >= Summation::FixedPoint ? fixed_gemm_kernels() : gemm_kernels();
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

Activation fused_activation(const mil::Op& op) {
  return op.has("activation") ? static_cast<Activation>(op.integer("activation"))
                              : Activation::None;
}

Summation summation_of(const mil::Op& op) {
  return op.has("summation") ? static_cast<Summation>(op.integer("summation")) : Summation::Fastest;
}

}  // namespace aneext::backends::cpu
