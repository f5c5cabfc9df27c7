#include "backends/cpu/microkernels/gemm_integer.hpp"

#include <limits>

#include "backends/cpu/weights/packing.hpp"
#include "support.hpp"

namespace aneext::backends::cpu::testing {
namespace {

std::vector<const IntegerKernels*> every_integer_kernel() {
  return {&integer_kernels(Isa::Portable), &integer_kernels(best_isa()),
          &integer_kernels(active_dot_product())};
}

/// Its weights lie by column.
struct IntegerCase {
  Index rows;
  Index columns;
  Index depth;
  int bits = 8;
  bool is_signed = true;
  std::vector<int> codes = {};
  std::vector<Quantization::Block> blocks = {};
  Quantization quantization = {};

  double weight(Index k, Index column) const {
    const Quantization::Block block = blocks[(column * depth + k) / quantization.block_rows];
    return block.scale * (codes[column * depth + k] - double{block.offset});
  }

  /// `x` stands for `values`.
  void check(const Guarded<>& x, const std::vector<double>& values, const Levels* given,
             double tolerance, Random& random) {
    const Guarded<std::byte> bytes((std::ssize(codes) * bits + 7) / 8);
    std::fill_n(bytes.data(), bytes.size(), std::byte{0});
    for (Index i = 0; i < std::ssize(codes); ++i) {
      bytes[i * bits / 8] |= std::byte((codes[i] & ((1 << bits) - 1)) << (i * bits % 8));
    }
    quantization.block_of = [&](Index i) { return blocks[i / quantization.block_rows]; };
    const Guarded bias(columns, random);
    const Guarded residual(rows * columns, random);
    const Activation activation = any_activation(random);
    std::vector<double> expected;
    for (Index i = 0; i < rows * columns; ++i) {
      double sum = bias[i % columns] + residual[i];
      for (Index k = 0; k < depth; ++k)
        sum += values[i / columns * depth + k] * weight(k, i % columns);
      expected.push_back(activated(activation, sum));
    }
    for (const IntegerKernels* kernels : every_integer_kernel()) {
      INFO(rows, " x ", columns, " x ", depth, ", ", bits, " bits");
      const auto packed = pack_for_integers(
          {bytes.data(), bits, is_signed}, quantization, {depth, columns, 1, depth},
          given != nullptr ? LeftForm::Levels : LeftForm::RoundedBlocks, *kernels);
      REQUIRE(packed.has_value());
      Levels levels = given != nullptr ? *given : Levels{};
      levels.excess = packed->excess.data();
      levels.excess_count = std::ssize(packed->excess);
      const Guarded result(rows * columns);
      const Gemm gemm = {
          rows,          columns, depth,       {x.data(), depth}, true,      packed->first, {},
          result.data(), columns, bias.data(), residual.data(),   activation};
      const GemmSplit split = kernels->split(gemm, static_cast<int>(random.between(1, 3)));
      const Guarded scratch(static_cast<Index>(split.scratch_bytes / 4));
      for (Index task = 0; task < split.tasks; ++task) {
        kernels->run(gemm, given != nullptr ? &levels : nullptr, split, task, scratch.data());
      }
      check_close(result, expected, tolerance);
    }
  }
};

IntegerCase random_integer_case(Random& random, int trial, Index depth) {
  const Index rows = trial % 3 == 0 ? 1 : random.between(2, trial % 10 == 1 ? 60 : 12);
  return {rows, random.between(1, trial % 5 == 0 ? 300 : 40), depth};
}

}  // namespace

// The rows are such that rounding changes nothing, whichever way it chooses its scales.
TEST_CASE("a product that rounds its rows") {
  Random random;
  for (int trial = 0; trial < 60; ++trial) {
    const Index block = Index{16} << random.between(0, 2);
    IntegerCase test = random_integer_case(random, trial, block * random.between(1, 5));
    test.bits = random.flip() ? 4 : 8;
    test.is_signed = random.flip();
    test.quantization = {block, random.flip(), random.flip(), {}};
    // At the extremes, a sum that could saturate does.
    const bool is_extreme = trial % 4 == 0;
    const int lowest = test.is_signed ? -(1 << (test.bits - 1)) : 0;
    const int highest = lowest + (1 << test.bits) - 1;
    for (Index i = 0; i < test.depth * test.columns; ++i) {
      const int extreme = i / test.depth % 2 == 0 ? highest : lowest;
      test.codes.push_back(is_extreme ? extreme
                                      : static_cast<int>(random.between(lowest, highest)));
      test.blocks.push_back({random.number() / static_cast<float>(1 << test.bits),
                             test.quantization.has_offsets ? 4 * random.number() : 0});
    }
    const Guarded x(test.rows * test.depth);
    for (Index i = 0; i < x.size(); ++i) {
      const Index level = !is_extreme ? random.between(-63, 63) : test.bits == 4 ? 127 : 63 + i % 2;
      const float sign = i / 32 % 2 == 0 ? 1 : -1;
      x[i] = sign * static_cast<float>(i % 16 == 0 ? 127 : i % 16 == 1 ? 0 : level) / 128;
    }
    if (trial % 7 == 0)
      x[random.between(0, x.size() - 1)] = std::numeric_limits<float>::quiet_NaN();
    test.check(x, {x.data(), x.data() + x.size()}, nullptr, 1e-4, random);
  }
}

TEST_CASE("a product of levels") {
  Random random;
  for (int trial = 0; trial < 40; ++trial) {
    IntegerCase test = random_integer_case(random, trial, random.between(1, 300));
    test.is_signed = random.flip();
    test.quantization = {test.depth, false, true, {}};
    const bool is_extreme = trial % 4 == 0;
    for (Index i = 0; i < test.depth * test.columns; ++i) {
      if (i % test.depth == 0) {
        const Index offset = random.between(-20, 20) + (test.is_signed ? 0 : 128);
        test.blocks.push_back({random.number() / 128, static_cast<float>(offset)});
      }
      const Index code = static_cast<Index>(test.blocks.back().offset) +
                         (is_extreme ? 64 : random.between(-64, 64));
      test.codes.push_back(i % 150 == 149 ? (test.is_signed ? -128 : 255) : static_cast<int>(code));
    }
    const Index middle = random.flip() ? 0 : 128;
    const Levels levels = {static_cast<float>(middle),
                           static_cast<float>(middle + random.between(-128, 127)), 1.0F / 100};
    const Guarded x(test.rows * test.depth);
    const Index missing = trial % 7 == 0 ? random.between(0, x.size() - 1) : -1;
    std::vector<double> values;
    for (Index i = 0; i < x.size(); ++i) {
      const Index extreme = i / test.depth % 2 == 0 ? -128 : 127;
      x[i] = static_cast<float>(middle + (is_extreme ? extreme : random.between(-128, 127)));
      if (i == missing) x[i] = std::numeric_limits<float>::quiet_NaN();
      values.push_back(double{x[i] - levels.zero} * levels.scale);
    }
    test.check(x, values, &levels, 1e-4, random);
  }
}

}  // namespace aneext::backends::cpu::testing
