#include "backends/cpu/microkernels/gemm.hpp"

#include <functional>
#include <limits>

#include "backends/cpu/blas.hpp"
#include "backends/cpu/thread_pool.hpp"
#include "backends/cpu/weights/packing.hpp"
#include "support.hpp"

namespace aneext::backends::cpu::testing {
namespace {

using WeightAt = std::function<double(Index k, Index column)>;

/// Mostly small, with each size now and then past the kernels' blocks.
Gemm random_sizes(Random& random, int trial) {
  Gemm gemm = {random.between(1, trial % 2 == 0 ? 4 : 20), random.between(1, 50),
               random.between(1, 40)};
  if (trial % 13 == 0) gemm.rows += 400;
  if (trial % 13 == 1 || trial % 13 == 2) gemm.depth += 1300 * (trial % 2 + 1);
  if (trial % 13 == 2 || trial % 13 == 3) gemm.columns += 280;
  return gemm;
}

/// Gives `gemm` a left operand of `runs` runs on a random grid, and a random epilogue, and runs it.
void check_product(Gemm gemm, Index runs, const WeightAt& weight, Random& random) {
  const Index length = gemm.depth / runs;
  std::vector<Index> offsets;
  for (Index run = runs - 1; run >= 0; --run) offsets.push_back(run * (length + 2));
  const Index span = offsets[0] + length;
  const Index inner = random.between(1, 3);
  const auto row_start = [&](Index row) { return row / inner * 4 * span + row % inner * span; };
  const Guarded left(row_start(gemm.rows - 1) + span, random);
  gemm.left = {
      left.data(), 4 * span, {1, inner, 1}, {0, span, 0}, runs > 1 ? offsets.data() : nullptr,
      length};

  gemm.result_stride = gemm.columns + random.between(0, 2);
  const Index size = (gemm.rows - 1) * gemm.result_stride + gemm.columns;
  const Guarded bias(gemm.columns, random);
  const Guarded residual(size, random);
  if (random.flip()) gemm.bias = bias.data();
  if (random.flip()) gemm.residual = residual.data();
  gemm.activation = any_activation(random);

  std::vector<double> expected(size, std::numeric_limits<double>::quiet_NaN());
  std::vector<double> weights(gemm.depth);
  for (Index n = 0; n < gemm.columns; ++n) {
    for (Index k = 0; k < gemm.depth; ++k) weights[k] = weight(k, n);
    for (Index m = 0; m < gemm.rows; ++m) {
      const Index at = m * gemm.result_stride + n;
      double sum = (gemm.bias ? bias[n] : 0) + (gemm.residual ? residual[at] : 0);
      const double* next = weights.data();
      for (const Index offset : offsets) {
        const float* const run = left.data() + row_start(m) + offset;
        for (Index k = 0; k < length; ++k) sum += run[k] * *next++;
      }
      expected[at] = activated(gemm.activation, sum);
    }
  }

  for (const Isa isa : every_isa()) {
    INFO(isa_name(isa), ": ", gemm.rows, " x ", gemm.columns, " x ", gemm.depth);
    const Guarded<> results[2] = {Guarded(size), Guarded(size)};
    for (const int threads : {1, 3}) {
      const GemmSplit split = gemm_kernels(isa).split(gemm, threads);
      const auto floats = static_cast<Index>(split.scratch_bytes / 4);
      const Guarded scratch(floats * threads);
      gemm.result = results[threads / 2].data();
      parallel_for(threads, split.tasks, [&](Index task, int worker) {
        gemm_kernels(isa).run(gemm, split, task, scratch.data() + worker * floats);
      });
    }
    check_close(results[0], expected, 2e-6 * static_cast<double>(gemm.depth + 4));
    CHECK(std::memcmp(results[0].data(), results[1].data(), size * sizeof(float)) == 0);

    if (!has_blas() || gemm.depth == 0) continue;
    const GemmSplit split = blas_gemm_kernels(isa).split(gemm, 3);
    const Guarded scratch(static_cast<Index>(split.scratch_bytes / 4));
    const Guarded result(size);
    gemm.result = result.data();
    for (Index task = 0; task < split.tasks; ++task) {
      blas_gemm_kernels(isa).run(gemm, split, task, scratch.data());
    }
    check_close(result, expected, 2e-6 * static_cast<double>(gemm.depth + 4));
  }
}

/// The weights of a convolution with up to three taps, or of a transposed matrix.
WeightLayout random_layout(Gemm& gemm, Random& random, Index channel_step = 1) {
  const Index taps = random.flip() ? 1 : random.between(2, 3);
  gemm.depth = (gemm.depth / taps / channel_step + 1) * channel_step * taps;
  gemm.packed = true;
  if (taps == 1 && random.flip()) return {gemm.depth, gemm.columns, gemm.columns, 1};
  return {.depth = gemm.depth,
          .columns = gemm.columns,
          .depth_stride = 1,
          .column_stride = gemm.depth,
          .taps = taps};
}

Index element_of(const WeightLayout& layout, Index k, Index column) {
  const Index channels = layout.depth / layout.taps;
  return (k % channels * layout.taps + k / channels) * layout.depth_stride +
         column * layout.column_stride;
}

struct RandomCodes {
  RandomCodes(Index count, int bits, Random& random) : packed((count * bits + 7) / 8) {
    std::fill_n(packed.data(), packed.size(), std::byte{0});
    for (Index i = 0; i < count; ++i) {
      values.push_back(random.between(0, (1 << bits) - 1));
      for (Index bit = 0, at = i * bits; bit < bits; ++bit, ++at) {
        packed[at / 8] |= std::byte((values[i] >> bit & 1) << at % 8);
      }
    }
  }

  Guarded<std::byte> packed;
  std::vector<Index> values;
};

}  // namespace

TEST_CASE("a product with a matrix where it lies") {
  Random random;
  for (int trial = 0; trial < 160; ++trial) {
    Gemm gemm = random_sizes(random, trial);
    const Index runs = random.between(1, 2);
    gemm.depth = trial % 20 == 7 ? 0 : gemm.depth * runs;
    const Index step = trial % 5 == 0 ? 2 : 1;
    const bool transposed = random.flip();
    const Index depth_stride = transposed ? step : gemm.columns * step + 1;
    const Index column_stride = transposed ? gemm.depth * step + 1 : step;
    const Index last = std::max<Index>(gemm.depth - 1, 0) * depth_stride;
    const Numbers right(last + (gemm.columns - 1) * column_stride + 1, random);
    const bool half = random.flip();
    gemm.matrix = {right.data(half), half, depth_stride, column_stride};
    check_product(
        gemm, runs,
        [&](Index k, Index n) { return right.floats[k * depth_stride + n * column_stride]; },
        random);
  }
}

TEST_CASE("a product with packed weights") {
  Random random;
  for (int trial = 0; trial < 80; ++trial) {
    Gemm gemm = random_sizes(random, trial);
    const WeightLayout layout = random_layout(gemm, random);
    const Numbers weights(gemm.depth * gemm.columns, random);
    const bool half = random.flip();
    const PackedWeights packed = pack_dense(weights.data(half), half, layout);
    gemm.panels = packed.first;
    check_product(
        gemm, layout.taps,
        [&](Index k, Index n) { return weights.floats[element_of(layout, k, n)]; }, random);
  }
}

TEST_CASE("a product with quantised weights") {
  Random random;
  for (int trial = 0; trial < 100; ++trial) {
    Gemm gemm = random_sizes(random, trial);
    const Index block = random.between(0, 3) * 8;
    const WeightLayout layout = random_layout(gemm, random, std::max<Index>(block, 1));
    const int bits = random.flip() ? 4 : 8;
    const RandomCodes codes(gemm.depth * gemm.columns, bits, random);
    const bool is_signed = random.flip();
    Quantization quantization = {block > 0 ? block : gemm.depth, random.flip(), random.flip(), {}};

    std::vector<Quantization::Block> blocks(codes.values.size());
    for (Index i = 0; i < gemm.depth * gemm.columns; ++i) {
      const Index k = i % gemm.depth;
      const Quantization::Block fresh = {
          random.number() / static_cast<float>(1 << bits),
          quantization.has_offsets ? static_cast<float>(random.between(-7, 7)) : 0};
      blocks[element_of(layout, k, i / gemm.depth)] =
          k % quantization.block_rows == 0 ? fresh
                                           : blocks[element_of(layout, k - 1, i / gemm.depth)];
    }
    quantization.block_of = [&](Index element) { return blocks[element]; };
    const PackedWeights packed =
        pack_quantized({codes.packed.data(), bits, is_signed}, quantization, layout);
    gemm.panels = packed.first;
    const auto weight = [&](Index k, Index n) {
      const Index at = element_of(layout, k, n);
      Index code = codes.values[at];
      if (is_signed && code >= 1 << (bits - 1)) code -= 1 << bits;
      return blocks[at].scale * (static_cast<double>(code) - blocks[at].offset);
    };
    check_product(gemm, layout.taps, weight, random);
  }
}

TEST_CASE("a product with palettised weights") {
  Random random;
  for (int trial = 0; trial < 40; ++trial) {
    Gemm gemm = random_sizes(random, trial);
    const WeightLayout layout = random_layout(gemm, random);
    const auto bits = static_cast<int>(random.between(1, 4));
    const RandomCodes codes(gemm.depth * gemm.columns, bits, random);
    const Numbers tables(gemm.columns + 16, random);
    const auto palette_of = [&](Index element) {
      Palette palette;
      std::copy_n(&tables.halves[element / layout.column_stride], 16, palette.begin());
      return palette;
    };
    const PackedWeights packed = pack_palettized({codes.packed.data(), bits}, palette_of, layout);
    gemm.panels = packed.first;
    const auto weight = [&](Index k, Index n) {
      return tables.floats[n / 16 * 16 + codes.values[element_of(layout, k, n)]];
    };
    check_product(gemm, layout.taps, weight, random);
  }
}

}  // namespace aneext::backends::cpu::testing
