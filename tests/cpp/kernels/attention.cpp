#include "backends/cpu/microkernels/attention.hpp"

#include <limits>

#include "support.hpp"

namespace aneext::backends::cpu::testing {

TEST_CASE("attention") {
  constexpr float kHidden = -std::numeric_limits<float>::infinity();
  Random random;
  for (int trial = 0; trial < 60; ++trial) {
    Attention op = {random.between(1, trial % 2 == 0 ? 4 : 30),
                    random.between(1, 40) + (trial % 7 == 0 ? 650 : 0), random.between(1, 20),
                    random.between(1, 36)};
    if (trial % 8 == 1 || trial % 8 == 6) {  // A decoding step
      op = {random.between(1, 8), op.keys, 8 * random.between(1, 3), 32 * random.between(1, 2)};
    }
    const Guarded query(op.queries * op.depth, random);
    const Numbers key(op.keys * op.depth, random);
    const Numbers value(op.keys * op.value_depth, random);
    const bool half = random.flip();
    op.query = query.data();
    op.query_stride = op.depth;
    op.key = {key.data(half), half, 1, op.depth};
    op.value = {value.data(half), half, op.value_depth, 1};
    if (trial % 5 == 0) op.key = {key.data(half), half, op.keys, 1};
    if (trial % 3 == 0) op.value = {value.data(half), half, 1, op.keys};
    op.scale = 3 * random.number();
    op.result_stride = op.value_depth;
    op.zero_masked_rows = random.flip();

    // Each query sees a stretch of the keys, which may be empty.
    op.boolean_mask = random.flip();
    const bool finite_mask = !op.boolean_mask && random.flip();
    op.mask_key_stride = trial % 11 == 0 ? 0 : 1;
    op.mask_query_stride = op.mask_key_stride == 0 ? 1 : op.keys;
    const Guarded added(op.queries * op.mask_query_stride, random);
    const Guarded<std::int32_t> seen(added.size());
    for (Index i = 0, first = 0, end = 0; i < added.size(); ++i) {
      const Index k = i % op.mask_query_stride;
      if (k == 0) first = random.between(-op.keys, op.keys / 2);
      if (k == 0) end = random.between(0, op.keys);
      seen[i] = (k >= first && k < end) || (finite_mask && k == 0) ? 1 : 0;
      if (op.boolean_mask) added[i] = 0;
      if (seen[i] == 0) added[i] = finite_mask ? -1e4F : kHidden;
    }
    if (trial % 4 != 3) op.mask = op.boolean_mask ? static_cast<void*>(seen.data()) : added.data();

    std::vector<double> expected;
    for (Index q = 0; q < op.queries; ++q) {
      std::vector<double> sums(op.value_depth);
      double total = 0;
      for (Index k = 0; k < op.keys; ++k) {
        double score = op.mask ? added[q * op.mask_query_stride + k * op.mask_key_stride] : 0;
        for (Index d = 0; d < op.depth; ++d) {
          score += double{op.scale} * query[q * op.depth + d] *
                   key.floats[d * op.key.depth_stride + k * op.key.column_stride];
        }
        const double weight = std::exp(score);
        total += weight;
        for (Index d = 0; d < op.value_depth; ++d) {
          sums[d] += weight * value.floats[k * op.value.depth_stride + d * op.value.column_stride];
        }
      }
      for (const double sum : sums) {
        expected.push_back(total == 0 && op.zero_masked_rows ? 0 : sum / total);
      }
    }

    for (const Isa isa : every_isa()) {
      INFO(isa_name(isa), ", trial ", trial);
      const Guarded scratch(static_cast<Index>(attention_kernels(isa).scratch_bytes(op) / 4));
      const Guarded result(op.queries * op.value_depth);
      op.result = result.data();
      attention_kernels(isa).run(op, scratch.data());
      check_close(result, expected, 5e-6);
    }
  }
}

}  // namespace aneext::backends::cpu::testing
