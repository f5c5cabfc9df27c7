#include "backends/cpu/microkernels/window.hpp"

#include <limits>

#include "backends/cpu/microkernels/sliding.hpp"
#include "backends/cpu/microkernels/winograd.hpp"
#include "backends/cpu/weights/packing.hpp"
#include "support.hpp"

namespace aneext::backends::cpu::testing {
namespace {

WindowAxis random_axis(Random& random, Index most_taps) {
  WindowAxis axis = {.taps = random.between(1, most_taps),
                     .stride = random.between(1, 2),
                     .dilation = random.between(1, 2)};
  const Index reach = (axis.taps - 1) * axis.dilation + 1;
  axis.before = random.between(0, reach / 2);
  axis.after = random.between(0, reach / 2);
  axis.input = reach + random.between(0, 3);
  axis.output = (axis.before + axis.input + axis.after - reach) / axis.stride + 1;
  return axis;
}

Index input_pixels(const Window& w) { return w.depth.input * w.height.input * w.width.input; }
Index output_pixels(const Window& w) { return w.depth.output * w.height.output * w.width.output; }
Index tap_count(const Window& w) { return w.depth.taps * w.height.taps * w.width.taps; }

/// The input pixel under a tap of an output pixel, or -1 for padding.
Index pixel_under(const Window& window, Index output, Index tap) {
  Index input = 0;
  Index step = 1;
  for (const WindowAxis& axis : {window.width, window.height, window.depth}) {
    const Index i =
        output % axis.output * axis.stride + tap % axis.taps * axis.dilation - axis.before;
    if (i < 0 || i >= axis.input) return -1;
    input += i * step;
    step *= axis.input;
    output /= axis.output;
    tap /= axis.taps;
  }
  return input + output * step;
}

double pooled(Pooling pooling, const std::vector<double>& values, Index taps) {
  double total = pooling == Pooling::Max ? -std::numeric_limits<double>::infinity() : 0;
  for (const double x : values) {
    if (std::isnan(x)) return x;
    total =
        pooling == Pooling::Max ? std::max(total, x) : total + (pooling == Pooling::L2 ? x * x : x);
  }
  if (pooling == Pooling::Average) return total / static_cast<double>(values.size());
  if (pooling == Pooling::AverageWithPadding) return total / static_cast<double>(taps);
  return pooling == Pooling::L2 ? std::sqrt(total) : total;
}

/// A convolution of two images, with random operands and the answer.
struct Convolution {
  Convolution(const Window& window, Index outputs, Index groups, Random& random)
      : depth(tap_count(window) * window.channels / groups),
        x(2 * input_pixels(window) * window.channels, random),
        weights(depth * outputs, random),
        bias(outputs, random),
        residual(2 * output_pixels(window) * outputs, random),
        activation(any_activation(random)) {
    x[random.between(0, x.size() - 1)] = std::numeric_limits<float>::quiet_NaN();
    const Index inputs = window.channels / groups;
    for (Index i = 0; i < residual.size(); ++i) {
      double sum = bias[i % outputs] + residual[i];
      for (Index tap = 0; tap < tap_count(window); ++tap) {
        const Index pixel = pixel_under(window, i / outputs, tap);
        if (pixel < 0) continue;
        const float* const from =
            &x[pixel * window.channels + i % outputs / (outputs / groups) * inputs];
        const float* const filter = &weights[tap * inputs * outputs + i % outputs];
        for (Index c = 0; c < inputs; ++c) sum += double{from[c]} * filter[c * outputs];
      }
      expected.push_back(activated(activation, sum));
    }
  }

  Index depth;
  Guarded<> x;
  Guarded<> weights;  ///< By tap, input and output.
  Guarded<> bias;
  Guarded<> residual;
  Activation activation;
  std::vector<double> expected;
};

}  // namespace

TEST_CASE("sliding convolution") {
  Random random;
  for (int trial = 0; trial < 48; ++trial) {
    const Index taps = 3 + trial % 3 * 2;
    WindowAxis width = {0,
                        random.between(7, 23),
                        taps,
                        1 + trial / 3 % 2,
                        1,
                        random.between(0, taps / 2),
                        random.between(0, taps / 2)};
    width.input = (width.output - 1) * width.stride + taps - width.before - width.after;
    const bool is_depthwise = trial / 6 % 2 == 0;
    const Index groups = is_depthwise ? random.between(8, 21) : random.between(1, 3);
    const Index channels = is_depthwise ? groups : groups * random.between(1, 2);
    const Index outputs = is_depthwise ? groups : groups * 8 * random.between(1, 2);
    const Window window = {{}, random_axis(random, 3), width, channels};
    const Convolution conv(window, outputs, groups, random);
    for (const Isa isa : every_isa()) {
      INFO(isa_name(isa), ", trial ", trial);
      const Guarded result(conv.residual.size());
      const Sliding op = {window,
                          outputs,
                          groups,
                          conv.x.data(),
                          conv.x.size() / 2,
                          width.input * channels,
                          channels,
                          1,
                          conv.weights.data(),
                          conv.bias.data(),
                          conv.residual.data(),
                          conv.activation,
                          result.data()};
      const Index runs = 2 * window.height.output * sliding_kernels(isa).runs_in_row(op);
      REQUIRE(runs > 0);
      const Index cut = random.between(0, runs);
      sliding_kernels(isa).convolve(op, cut, runs);
      sliding_kernels(isa).convolve(op, 0, cut);
      check_close(result, conv.expected, 1e-5);
    }
  }
}

TEST_CASE("Winograd convolution of a signal") {
  Random random;
  for (int trial = 0; trial < 10; ++trial) {
    WindowAxis width = {0,
                        trial == 0 ? 210 : random.between(1, 40),
                        3 + trial,
                        1,
                        random.between(1, 3),
                        random.between(0, 2),
                        0};
    width.input = width.output + (width.taps - 1) * width.dilation - width.before;
    const Window window = {{}, {}, width, trial == 7 ? 80 : 16};
    const Index outputs = random.between(1, 35);
    const Convolution conv(window, outputs, 1, random);
    const PackedWeights packed =
        pack_dense(conv.weights.data(), false, {conv.depth, outputs, outputs, 1});
    for (const Isa isa : every_isa()) {
      INFO(isa_name(isa), ", trial ", trial);
      const Guarded result(conv.residual.size());
      const Winograd op = {window,
                           2,
                           outputs,
                           conv.x.data(),
                           packed.first,
                           conv.bias.data(),
                           conv.residual.data(),
                           conv.activation,
                           result.data()};
      const GemmSplit split = winograd_1d_kernels(isa).split(op, 1 + trial % 3);
      const Guarded scratch(static_cast<Index>(split.scratch_bytes / 4));
      for (Index task = 0; task < split.tasks; ++task) {
        winograd_1d_kernels(isa).convolve(op, split, task, scratch.data());
      }
      check_close(result, conv.expected, 3e-4);
    }
  }
}

TEST_CASE("pooling and depthwise convolution") {
  Random random;
  for (int trial = 0; trial < 24; ++trial) {
    const Window window = {trial % 3 == 0 ? random_axis(random, 2) : WindowAxis{},
                           random_axis(random, 3), random_axis(random, 3), random.between(1, 125)};
    const Index channels = window.channels;
    const Index pixels = 2 * output_pixels(window);
    const Guarded x(2 * input_pixels(window) * channels, random);
    x[random.between(0, x.size() - 1)] = std::numeric_limits<float>::quiet_NaN();
    const Guarded weights(tap_count(window) * channels, random);
    const Guarded bias(channels, random);
    const Guarded residual(pixels * channels, random);
    const auto pooling = static_cast<Pooling>(trial % 4);
    const Activation activation = any_activation(random);

    std::vector<double> pools;
    std::vector<double> sums;
    for (Index i = 0; i < pixels * channels; ++i) {
      std::vector<double> values;
      double sum = bias[i % channels] + residual[i];
      for (Index tap = 0; tap < tap_count(window); ++tap) {
        const Index pixel = pixel_under(window, i / channels, tap);
        if (pixel < 0) continue;
        values.push_back(x[pixel * channels + i % channels]);
        sum += values.back() * weights[tap * channels + i % channels];
      }
      pools.push_back(pooled(pooling, values, tap_count(window)));
      sums.push_back(activated(activation, sum));
    }

    const Index cut = random.between(0, pixels);
    for (const Isa isa : every_isa()) {
      INFO(isa_name(isa), ", trial ", trial);
      const Guarded result(pixels * channels);
      window_kernels(isa).pool(window, pooling, x.data(), result.data(), cut, pixels);
      window_kernels(isa).pool(window, pooling, x.data(), result.data(), 0, cut);
      check_close(result, pools, 1e-6);
      const Depthwise op = {x.data(),        weights.data(), bias.data(),
                            residual.data(), activation,     result.data()};
      window_kernels(isa).depthwise(window, op, 0, pixels);
      check_close(result, sums, 1e-5);
    }
  }
}

TEST_CASE("Winograd convolution") {
  struct Case {
    Index images, height, width, channels, outputs, padding;
  };
  Random random;
  for (const Case& sizes : {Case{1, 7, 7, 80, 19, 1}, Case{2, 6, 11, 16, 32, 0},
                            Case{3, 17, 14, 16, 3, 1}, Case{1, 2, 3, 144, 16, 2}}) {
    const auto axis = [&](Index input) {
      return WindowAxis{input,        input + 2 * sizes.padding - 2, 3, 1, 1, sizes.padding,
                        sizes.padding};
    };
    const Window window = {{}, axis(sizes.height), axis(sizes.width), sizes.channels};
    const Index depth = 9 * sizes.channels;
    const Index count = sizes.images * output_pixels(window) * sizes.outputs;
    const Guarded x(sizes.images * input_pixels(window) * sizes.channels, random);
    const Numbers weights(sizes.outputs * depth, random);
    const Guarded bias(sizes.outputs, random);
    const Guarded residual(count, random);
    const bool half = sizes.images == 1;
    const PackedWeights packed =
        pack_dense(weights.data(half), half, {depth, sizes.outputs, 1, depth, 1, 0, 9});
    Winograd op = {window,          sizes.images,
                   sizes.outputs,   x.data(),
                   packed.first,    bias.data(),
                   residual.data(), sizes.padding == 1 ? Activation::Relu : Activation::Tanh};

    std::vector<double> expected;
    for (Index i = 0; i < count; ++i) {
      double sum = bias[i % sizes.outputs] + residual[i];
      for (Index tap = 0; tap < 9; ++tap) {
        const Index pixel = pixel_under(window, i / sizes.outputs, tap);
        const float* const filter = &weights.floats[i % sizes.outputs * depth + tap];
        for (Index c = 0; pixel >= 0 && c < sizes.channels; ++c) {
          sum += double{x[pixel * sizes.channels + c]} * filter[c * 9];
        }
      }
      expected.push_back(activated(op.activation, sum));
    }

    for (const Isa isa : every_isa()) {
      INFO(isa_name(isa), ", ", sizes.height, " x ", sizes.width);
      const WinogradKernels& kernels = winograd_kernels(isa);
      const WinogradSplit split = kernels.split(op);
      const Guarded transformed(static_cast<Index>(split.group_bytes / 4));
      const Guarded scratch(static_cast<Index>(split.scratch_bytes / 4));
      const Guarded result(count);
      op.result = result.data();
      for (Index group = 0, tile = 0; group < split.groups; ++group) {
        for (; tile < std::min(split.tiles, (group + 1) * split.group_tiles); ++tile) {
          kernels.transform(op, split, tile, transformed.data());
        }
        for (Index panel = 0; panel * kPanelWidth < sizes.outputs; ++panel) {
          kernels.convolve(op, split, group, panel, transformed.data(), scratch.data());
        }
      }
      check_close(result, expected, 3e-4);
    }
  }
}

}  // namespace aneext::backends::cpu::testing
