#include "backends/cpu/microkernels/sliding.hpp"

#include "backends/cpu/microkernels/gemm_tile.hpp"
#include "backends/cpu/microkernels/math.hpp"

namespace aneext::backends::cpu::ANEEXT_ISA {
namespace {

constexpr std::int64_t kMaxGroupInputs = 16;

/// Apple's four vector units need about 16 independent sums.
#if defined(ANEEXT_ISA_NEON)
constexpr int kRunVecs = 2;
#else
constexpr int kRunVecs = 1;
#endif
constexpr int kRunChannels = kRunVecs * kLanes;

/// Outputs side by side. The last of a row may overlap the one before, whose pixels it leaves
/// alone.
struct PixelRun {
  std::uintptr_t x;  ///< Its first tap, which can lie in the padding before the input.
  const float* weights;
  std::int64_t tap_rows;  ///< Those inside the input, which is where the two above start.
  Range columns;          ///< The inputs that are inside, counted from the first tap.
  std::int64_t skipped;
  std::int64_t at;  ///< In the result.
};

template <int kPixels, int kTaps, int kStride, bool kDepthwise>
[[gnu::noinline]] void slide(const Sliding& given, const PixelRun& place) {
  constexpr int kSpan = (kPixels - 1) * kStride + kTaps;
  constexpr int kSums = kPixels * kRunVecs;
  // The stores cannot change copies, so these stay in registers.
  const Sliding op = given;
  const PixelRun run = place;
  const std::int64_t inputs = kDepthwise ? 1 : op.window.channels / op.groups;
  const std::int64_t group_outputs = op.outputs / op.groups;
  const std::int64_t tap_stride = inputs * op.outputs;
  std::uintptr_t pixel_bytes = op.pixel_stride * sizeof(float);
  const std::uintptr_t three_pixels = 3 * pixel_bytes;
  const std::uintptr_t row_bytes = op.row_stride * op.window.height.dilation * sizeof(float);
  const std::uintptr_t channel_bytes = op.channel_stride * sizeof(float);

  for (std::int64_t next = 0, group = 0; next < op.outputs; next += kRunChannels) {
    const std::int64_t c = lesser(next, op.outputs - kRunChannels);
    if (!kDepthwise && c == (group + 1) * group_outputs) ++group;
    Vec sums[kSums];
    ANEEXT_UNROLL for (std::int64_t i = 0; i < kSums; ++i) {
      sums[i] = op.bias != nullptr ? load(op.bias + c + i % kRunVecs * kLanes) : Vec{};
    }
    std::uintptr_t row = run.x + (kDepthwise ? c : group * inputs) * channel_bytes;
    const float* row_weights = run.weights + c;
    for (std::int64_t h = 0; h < run.tap_rows; ++h) {
      for (std::int64_t i = 0; i < inputs; ++i) {
        Vec weights[kTaps][kRunVecs];
        ANEEXT_UNROLL for (int t = 0; t < kTaps; ++t) {
          ANEEXT_UNROLL for (std::int64_t v = 0; v < kRunVecs; ++v) {
            weights[t][v] = load(row_weights + t * tap_stride + i * op.outputs + v * kLanes);
          }
        }
        std::uintptr_t address = row + i * channel_bytes;
        ANEEXT_UNROLL for (int j = 0; j < kSpan; ++j) {
          // Otherwise a compiler keeps each offset, or loads all the inputs first, and spills.
          if (j % 3 == 0 && j > 0) address += three_pixels;
          if (j % 3 == 0) __asm__ volatile("" : "+r"(address), "+r"(pixel_bytes));
          if (j < kTaps / 2 && j < run.columns.begin) continue;
          if (j >= kSpan - kTaps / 2 && j >= run.columns.end) continue;
          // NOLINTNEXTLINE(performance-no-int-to-ptr)
          const auto* const pixel = reinterpret_cast<const float*>(address + j % 3 * pixel_bytes);
          ANEEXT_UNROLL for (std::int64_t v = 0; v < kRunVecs; ++v) {
            const Vec x = kDepthwise ? load(pixel + v * kLanes) : splat(*pixel);
            ANEEXT_UNROLL for (int t = 0; t < kTaps; ++t) {
              const std::int64_t p = (j - t) / kStride;
              if (t > j || (j - t) % kStride != 0 || p >= kPixels) continue;
              sums[p * kRunVecs + v] = accumulate(x, weights[t][v], sums[p * kRunVecs + v]);
            }
          }
        }
      }
      row += row_bytes;
      row_weights += kTaps * tap_stride;
    }

    const auto at = [&](std::int64_t i) {
      return run.at + c + i / kRunVecs * op.outputs + i % kRunVecs * kLanes;
    };
    if (op.residual != nullptr) {
      ANEEXT_UNROLL for (int i = 0; i < kSums; ++i) sums[i] += load(op.residual + at(i));
    }
    clamp_all(op.activation, sums);
    ANEEXT_UNROLL for (int i = 0; i < kSums; ++i) {
      if (i / kRunVecs >= run.skipped) store(op.result + at(i), sums[i]);
    }
  }
  if (!is_clamp(op.activation)) {
    activate(op.activation, op.result + run.at + run.skipped * op.outputs,
             (kPixels - run.skipped) * op.outputs);
  }
}

using Slide = void (*)(const Sliding&, const PixelRun&);

template <int kPixels, bool kDepthwise>
constexpr Slide kSlides[3][2] = {
    {slide<kPixels, 3, 1, kDepthwise>, slide<kPixels, 3, 2, kDepthwise>},
    {slide<kPixels, 5, 1, kDepthwise>, slide<kPixels, 5, 2, kDepthwise>},
    {slide<kPixels, 7, 1, kDepthwise>, slide<kPixels, 7, 2, kDepthwise>}};

bool is_depthwise(const Sliding& op) {
  return op.groups == op.window.channels && op.groups == op.outputs;
}

/// Images are often a multiple of 7 wide.
std::int64_t run_pixels(const WindowAxis& width) {
  return pieces_of(width.output, 7) == pieces_of(width.output, 8) ? 7 : 8;
}

std::int64_t count_runs(const Sliding& op) {
  const WindowAxis& depth = op.window.depth;
  const WindowAxis& width = op.window.width;
  const bool has_kernel = (width.taps == 3 || width.taps == 5 || width.taps == 7) &&
                          width.stride <= 2 && width.dilation == 1 && width.output >= 7 &&
                          greater(width.before, width.after) <= width.taps / 2 &&
                          depth.before + depth.input + depth.after == 1;
  const bool fills_lanes = is_depthwise(op) ? op.outputs >= kRunChannels
                                            : op.outputs / op.groups % kRunChannels == 0 &&
                                                  op.window.channels / op.groups <= kMaxGroupInputs;
  // Rows of this many taps are long enough for the matrix product.
  const bool is_wide = op.groups == 1 && width.taps * op.window.channels > 20;
  return has_kernel && fills_lanes && !is_wide ? pieces_of(width.output, run_pixels(width)) : 0;
}

void convolve_runs(const Sliding& op, std::int64_t begin, std::int64_t end) {
  const WindowAxis& height = op.window.height;
  const WindowAxis& width = op.window.width;
  const std::int64_t pixels = run_pixels(width);
  const std::int64_t runs = pieces_of(width.output, pixels);
  const auto& slides = is_depthwise(op) ? (pixels == 7 ? kSlides<7, true> : kSlides<8, true>)
                                        : (pixels == 7 ? kSlides<7, false> : kSlides<8, false>);
  const Slide kernel = slides[width.taps / 2 - 1][width.stride - 1];
  const std::int64_t row_weights = width.taps * op.window.channels / op.groups * op.outputs;

  for (std::int64_t row = begin / runs; row * runs < end; ++row) {
    const std::int64_t top = row % height.output * height.stride - height.before;
    const auto taps_above = [&](std::int64_t limit) {
      return limit <= top ? 0 : lesser(height.taps, pieces_of(limit - top, height.dilation));
    };
    const Range taps = {taps_above(0), taps_above(height.input)};
    const std::int64_t offset = row / height.output * op.image_stride +
                                (top + taps.begin * height.dilation) * op.row_stride;
    for (std::int64_t index = greater<std::int64_t>(begin - row * runs, 0);
         index < lesser(end - row * runs, runs); ++index) {
      const std::int64_t first = lesser(index * pixels, width.output - pixels);
      const std::int64_t left = first * width.stride - width.before;
      kernel(op, {.x = reinterpret_cast<std::uintptr_t>(op.x) +
                       (offset + left * op.pixel_stride) * sizeof(float),
                  .weights = op.weights + taps.begin * row_weights,
                  .tap_rows = taps.size(),
                  .columns = {-left, width.input - left},
                  .skipped = index * pixels - first,
                  .at = (row * width.output + first) * op.outputs});
    }
  }
}

}  // namespace

const SlidingKernels sliding_kernels_table = {count_runs, convolve_runs};

}  // namespace aneext::backends::cpu::ANEEXT_ISA
