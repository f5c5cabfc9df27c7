#include "backends/cpu/microkernels/attention.hpp"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "backends/cpu/kernels/registry.hpp"
#include "backends/cpu/plan/strides.hpp"
#include "backends/cpu/thread_pool.hpp"

namespace aneext::backends::cpu {
namespace {

constexpr std::int64_t kMaxTaskQueries = 768;
constexpr std::int64_t kMinTaskQueries = 48;

/// The multiply-adds that repay a second thread.
constexpr std::int64_t kMinSharedAttention = 1 << 17;

/// An axis over which attention repeats, with each tensor's stride.
struct HeadAxis {
  std::int64_t size = 1;
  std::int64_t query = 0;
  std::int64_t key = 0;
  std::int64_t value = 0;
  std::int64_t mask = 0;
  std::int64_t result = 0;
};

/// The mask, with strides that broadcast it to the scores.
Strided broadcast_mask(OpContext& context, std::size_t rank) {
  if (!context.op().has("attn_mask")) return {{}, Shape(rank)};
  Strided mask = context.view("attn_mask", {.any_last_stride = false});
  mask.strides = broadcast_strides(context.op().shape("attn_mask"), mask.strides, rank);
  return mask;
}

HeadAxis offsets_of(const std::vector<HeadAxis>& axes, std::int64_t head) {
  HeadAxis at;
  for (auto axis = axes.rbegin(); axis != axes.rend(); head /= axis->size, ++axis) {
    const std::int64_t i = head % axis->size;
    at.query += i * axis->query;
    at.key += i * axis->key;
    at.value += i * axis->value;
    at.mask += i * axis->mask;
    at.result += i * axis->result;
  }
  return at;
}

}  // namespace

void plan_attention(OpContext& context) {
  const mil::Op& op = context.op();
  const Shape& shape = context.output_shape();
  const std::size_t rank = shape.size();
  const std::size_t rows = rank - 2;
  const Strided query = context.view("query", {.any_last_stride = false});
  const Strided key = context.view("key", {.half = true});
  const Strided value = context.view("value", {.half = true});
  const Strided mask = broadcast_mask(context, rank);

  // Models next join the heads of each query, which in this order moves nothing.
  AxisOrder order = first_axes(rank);
  if (rank == 4) std::swap(order[1], order[2]);
  const Shape result_strides = strides_in_order(shape, order);
  const Slot result = context.output(0, order);

  std::vector<HeadAxis> axes;
  for (std::size_t axis = 0; axis <= rows; ++axis) {
    const HeadAxis own = {shape[axis], query.strides[axis], 0,
                          0,           mask.strides[axis],  result_strides[axis]};
    if (axis < rows) {
      // Heads that share their keys and values get an axis of their own.
      const std::int64_t group = shape[axis] / op.shape("key")[axis];
      axes.push_back({own.size / group, own.query * group, key.strides[axis], value.strides[axis],
                      own.mask * group, own.result * group});
      axes.push_back(own);
      axes.back().size = group;
    } else if (own.size > 1) {
      axes.push_back(own);
    }
  }
  // The kernel's queries are the last axis. In decoding, that is the heads that share their keys.
  const HeadAxis queries = axes.back();
  axes.pop_back();

  const std::int64_t depth = op.shape("query").back();
  const double scale =
      op.has("scale") ? op.number("scale") : 1 / std::sqrt(std::max<std::int64_t>(depth, 1));
  const Attention sizes = {
      .queries = queries.size,
      .keys = op.shape("key")[rows],
      .depth = depth,
      .value_depth = shape.back(),
      .query_stride = queries.query,
      .key = {nullptr, key.dtype == DType::Float16, key.strides.back(), key.strides[rows]},
      .value = {nullptr, value.dtype == DType::Float16, value.strides[rows], value.strides.back()},
      .scale = static_cast<float>(scale),
      .boolean_mask = mask.slot && op.type("attn_mask").dtype == DType::Bool,
      .mask_query_stride = queries.mask,
      .mask_key_stride = mask.strides.back(),
      .zero_masked_rows = op.has("zero_masked_rows"),
      .result_stride = queries.result};

  const std::int64_t heads = element_count(shape) / shape.back() / queries.size;
  const std::int64_t work =
      checked_mul(checked_mul(heads * queries.size, sizes.keys), depth + shape.back());
  context.add_work(work);
  const std::int64_t threads = work < kMinSharedAttention ? 1 : context.threads();
  std::int64_t parts = ceil_div(queries.size, kMaxTaskQueries);
  while (heads * parts % threads != 0 && heads * parts < 8 * threads &&
         queries.size / (parts + 1) >= kMinTaskQueries) {
    ++parts;
  }
  Attention largest = sizes;
  largest.queries = ceil_div(queries.size, parts);
  const WorkerSlot scratch = context.worker_scratch(attention_kernels().scratch_bytes(largest));

  context.emit([=, run = attention_kernels().run](const Frame& frame) {
    parallel_for(
        threads > 1 ? frame.threads() : 1, heads * parts, [&](std::int64_t task, int worker) {
          const HeadAxis at = offsets_of(axes, task / parts);
          const std::int64_t first = task % parts * queries.size / parts;
          Attention part = sizes;
          part.queries = (task % parts + 1) * queries.size / parts - first;
          part.query = frame.at(query.slot) + at.query + first * queries.query;
          part.key.data = frame.at<std::byte>(key.slot) + at.key * (part.key.half ? 2 : 4);
          part.value.data = frame.at<std::byte>(value.slot) + at.value * (part.value.half ? 2 : 4);
          if (mask.slot) part.mask = frame.at(mask.slot) + at.mask + first * queries.mask;
          part.result = frame.at(result) + at.result + first * queries.result;
          run(part, frame.at(scratch, worker));
        });
  });
}

}  // namespace aneext::backends::cpu
