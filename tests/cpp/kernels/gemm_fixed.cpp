#include <limits>

#include "backends/cpu/microkernels/convert.hpp"
#include "backends/cpu/microkernels/gemm.hpp"
#include "support.hpp"

namespace aneext::backends::cpu::testing {
namespace {

/// An fp16 value of at most 2^`highest`. Half of them have few bits, and so make ties.
float spread_number(Random& random, int highest) {
  const float number =
      random.flip() ? random.number() : static_cast<float>(random.between(-4, 4)) / 4;
  return round_to_half(std::ldexp(number, static_cast<int>(random.between(-16, highest))));
}

double fixed_point_sum(const float* x, const float* w, Index depth, Summation summation) {
  const auto exponent = [](float v) { return std::max(std::ilogb(v), -14); };
  Index units = 0;
  const auto overflows = [&] { return std::abs(units) >= Index{1} << 31; };
  for (Index k = 0; k < depth && !(summation == Summation::Saturating && overflows()); ++k) {
    if (exponent(x[k]) + exponent(w[k]) >= -16) units += std::llround(0x1p16 * x[k] * w[k]);
  }
  return static_cast<double>(units) *
         (overflows() ? std::numeric_limits<double>::infinity() : 0x1p-16);
}

TEST_CASE("a product in fixed point has every bit of its definition") {
  Random random;
  for (int trial = 0; trial < 24; ++trial) {
    Gemm gemm = {random.between(1, trial == 0 ? 99 : 9),
                 random.between(1, 20) + (trial == 1 ? 256 : 0),
                 random.between(1, trial % 3 == 0 ? 300 : 20)};
    gemm.summation = random.flip() ? Summation::FixedPoint : Summation::Saturating;
    const Guarded left(gemm.rows * gemm.depth);
    const Guarded right(gemm.columns * gemm.depth);
    for (const Guarded<>* operand : {&left, &right}) {
      std::generate_n(operand->data(), operand->size(),
                      [&] { return spread_number(random, trial % 4 * 3); });
    }
    gemm.left = {.data = left.data(), .stride = gemm.depth};
    gemm.matrix = {right.data(), false, 1, gemm.depth};
    gemm.result_stride = gemm.columns;

    std::vector<double> expected;
    for (Index i = 0; i < gemm.rows * gemm.columns; ++i) {
      const double sum =
          fixed_point_sum(&left[i / gemm.columns * gemm.depth],
                          &right[i % gemm.columns * gemm.depth], gemm.depth, gemm.summation);
      const auto nearest = static_cast<float>(sum);
      expected.push_back(std::abs(nearest) > std::abs(sum) ? std::nextafter(nearest, 0.0F)
                                                           : nearest);
    }
    for (const Isa isa : every_isa()) {
      INFO(isa_name(isa), ": ", gemm.rows, " x ", gemm.columns, " x ", gemm.depth);
      const GemmSplit split = fixed_gemm_kernels(isa).split(gemm, 1);
      const Guarded scratch(static_cast<Index>(split.scratch_bytes / 4));
      const Guarded result(std::ssize(expected));
      gemm.result = result.data();
      for (Index task = 0; task < split.tasks; ++task)
        fixed_gemm_kernels(isa).run(gemm, split, task, scratch.data());
      check_close(result, expected, 0);
    }
  }
}

TEST_CASE("rounding to fp16 takes ties away from zero") {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const std::vector<float> values = {2049,        -2049, 2048.9997F, 2051,  0x1p-25F,
                                     -0x1.4p-23F, 0,     65519.996F, 65520, -kInfinity};
  for (const Isa isa : every_isa()) {
    const Guarded rounded(std::ssize(values));
    std::ranges::copy(values, rounded.data());
    convert_kernels(isa).round_to_half(rounded.data(), rounded.size());
    check_close(rounded,
                {2050, -2050, 2048, 2052, 0x1p-24, -0x3p-24, 0, 65504, kInfinity, -kInfinity}, 0);
  }
}

}  // namespace
}  // namespace aneext::backends::cpu::testing
