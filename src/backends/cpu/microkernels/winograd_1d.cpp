#include "backends/cpu/microkernels/winograd_outputs.hpp"

// F(4, 4) along a signal: 7 products give 4 outputs of 4 taps. A longer filter is cut into pieces
// of 4 taps, and piece `p` of tile `t` reads the transformed input of tile `t + p`. A dilated
// convolution is that many plain ones, each of one phase of the signal.
namespace aneext::backends::cpu::ANEEXT_ISA {
namespace {

constexpr int kRoots = 6;
constexpr int kSignalPoints = kRoots + 1;  // The last is infinity.
constexpr std::int64_t kMaxSignalTiles = 96;
constexpr std::int64_t kMaxSignalDepth = 192;

struct SignalTransforms {
  float inputs[kSignalPoints][kSignalPoints] = {};
  float weights[kSignalPoints][4] = {};
  float sums[4][kSignalPoints] = {};
};

/// Toom-Cook's: the inputs get Lagrange's polynomials, whose denominators the sums get.
constexpr SignalTransforms kSignal = [] {
  constexpr double kAt[kRoots] = {0, 1, -1, 2, -2, 0.5};
  SignalTransforms made;
  for (int point = 0; point < kSignalPoints; ++point) {
    double polynomial[kSignalPoints] = {1};
    double denominator = 1;
    for (int root = 0; root < kRoots; ++root) {
      if (root == point) continue;
      if (point < kRoots) denominator *= kAt[point] - kAt[root];
      for (int i = kRoots; i >= 0; --i) {
        polynomial[i] = (i > 0 ? polynomial[i - 1] : 0) - kAt[root] * polynomial[i];
      }
    }
    for (int i = 0; i < kSignalPoints; ++i)
      made.inputs[point][i] = static_cast<float>(polynomial[i]);
    double power = 1;
    for (int i = 0; point < kRoots && i < 4; ++i, power *= kAt[point]) {
      made.weights[point][i] = static_cast<float>(power);
      made.sums[i][point] = static_cast<float>(power / denominator);
    }
  }
  made.weights[kRoots][3] = made.sums[3][kRoots] = 1;
  return made;
}();

/// For constant factors, of which the zeros then cost nothing.
template <int kCount>
ANEEXT_INLINE Vec combine(const float (&factors)[kCount], const Vec (&terms)[kCount]) {
  Vec sum = {};
  bool is_first = true;
  ANEEXT_UNROLL for (int i = 0; i < kCount; ++i) {
    if (factors[i] == 0) continue;
    if (is_first) {
      sum = terms[i] * factors[i];
    } else {
      sum = factors[i] == 1 ? sum + terms[i] : fma(terms[i], splat(factors[i]), sum);
    }
    is_first = false;
  }
  return sum;
}

/// Tiles are counted through each phase of each image. Transformed, each has a slot, and each phase
/// has `pieces - 1` more slots at its end.
struct SignalSizes {
  explicit SignalSizes(const Winograd& op)
      : pieces(pieces_of(op.window.width.taps, 4)),
        phase_tiles(pieces_of(pieces_of(op.window.width.output, op.window.width.dilation), 4)),
        tiles(op.images * op.window.width.dilation * phase_tiles),
        groups(pieces_of(tiles, op.window.channels > 128 ? kMaxSignalTiles / 2 : kMaxSignalTiles)),
        group_tiles(pieces_of(tiles, groups)),
        group_slots(group_tiles + (pieces_of(group_tiles, phase_tiles) + 1) * (pieces - 1)),
        point_stride(group_slots * op.window.channels + kPanelWidth) {}

  std::int64_t slot_of(std::int64_t tile) const { return tile + tile / phase_tiles * (pieces - 1); }

  std::int64_t pieces;
  std::int64_t phase_tiles;
  std::int64_t tiles;
  std::int64_t groups;
  std::int64_t group_tiles;
  std::int64_t group_slots;
  std::int64_t point_stride;
};

constexpr std::int64_t kSignalWeightStride = (kMaxSignalDepth + 1) * kPanelWidth;
constexpr std::int64_t kSignalSumStride = (kMaxSignalTiles + 1) * kPanelWidth;

/// Also writes each slot's largest input to `peaks`.
void transform_signal(const Winograd& op, const SignalSizes& sizes, Range slots, float* to,
                      float* peaks) {
  const WindowAxis& axis = op.window.width;
  const std::int64_t channels = op.window.channels;
  const std::int64_t phase_slots = sizes.phase_tiles + sizes.pieces - 1;
  for (std::int64_t slot = slots.begin; slot < slots.end; ++slot, to += channels) {
    const std::int64_t phase = slot / phase_slots;
    const float* const image = op.x + phase / axis.dilation * axis.input * input_stride(op);
    const std::int64_t start =
        phase % axis.dilation + slot % phase_slots * 4 * axis.dilation - axis.before;
    Vec peak = {};
    for (std::int64_t first = 0; first < channels; first += kChunkChannels) {
      const float* pixels[kSignalPoints];
      ANEEXT_UNROLL for (int i = 0; i < kSignalPoints; ++i) {
        const std::int64_t x = start + i * axis.dilation;
        pixels[i] = x >= 0 && x < axis.input ? image + x * input_stride(op) + first : kZeroChunk;
      }
      for (std::int64_t c = 0; c < lesser(kChunkChannels, channels - first); c += kLanes) {
        Vec inputs[kSignalPoints];
        ANEEXT_UNROLL for (int i = 0; i < kSignalPoints; ++i) inputs[i] = load(pixels[i] + c);
        peak = max(peak, peak_of(inputs));
        ANEEXT_UNROLL for (int point = 0; point < kSignalPoints; ++point) {
          store(to + point * sizes.point_stride + first + c,
                combine(kSignal.inputs[point], inputs));
        }
      }
    }
    peaks[slot - slots.begin] = max_lanes(peak);
  }
}

/// `depth` counts by piece, then channel.
template <class Element>
void transform_filter(const Winograd& op, std::int64_t panel, Range depth, float* to) {
  const auto* const from =
      reinterpret_cast<const Element*>(op.weights.data + panel * op.weights.panel_bytes);
  const std::int64_t channels = op.window.channels;
  for (std::int64_t k = depth.begin, count = 0; k < depth.end; k += count) {
    count = lesser(depth.end - k, channels - k % channels);
    const std::int64_t taps = op.window.width.taps - k / channels * 4;
    const Element* const first = from + (k / channels * 4 * channels + k % channels) * kPanelWidth;
    for (std::int64_t at = 0; at < count * kPanelWidth; at += kLanes, to += kLanes) {
      Vec weights[4];
      ANEEXT_UNROLL for (int i = 0; i < 4; ++i) {
        weights[i] = i < taps ? load(first + i * channels * kPanelWidth + at) : Vec{};
      }
      ANEEXT_UNROLL for (int point = 0; point < kSignalPoints; ++point) {
        store(to + point * kSignalWeightStride, combine(kSignal.weights[point], weights));
      }
    }
  }
}

ANEEXT_INLINE void prefetch_outputs(const Winograd& op, const OutputRun& run, std::int64_t panel) {
  ANEEXT_UNROLL for (std::int64_t i = 0; i < 4; ++i) {
    const std::uintptr_t at =
        (offset_of(op, run) + i * run.step * output_stride(op) + panel * kPanelWidth) *
        sizeof(float);
    prefetch(reinterpret_cast<std::uintptr_t>(op.result) + at);
    if (op.residual != nullptr) prefetch(reinterpret_cast<std::uintptr_t>(op.residual) + at);
  }
}

ANEEXT_INLINE void finish_run(const Winograd& op, const OutputRun& run, std::int64_t panel,
                              const float* sums, bool is_spoilt) {
  const std::int64_t first = panel * kPanelWidth;
  const std::int64_t channels = lesser(kPanelWidth, op.outputs - first);
  const std::int64_t start = offset_of(op, run);
  TileCheck<4> check;
  for (std::int64_t c = 0; c < channels; c += kLanes) {
    Vec terms[kSignalPoints];
    ANEEXT_UNROLL for (int point = 0; point < kSignalPoints; ++point) {
      terms[point] = load(sums + point * kSignalSumStride + c);
    }
    TileWriter writer(op, first + c);
    Vec sizes[4] = {};
    ANEEXT_UNROLL for (int i = 0; i < 4; ++i) {
      if (i >= run.count) continue;
      const Vec sum = combine(kSignal.sums[i], terms);
      writer.write(start + i * run.step * output_stride(op), sum);
      sizes[i] = writer.size_of(sum);
    }
    // Each input but the first and the last is in the points 1 and 2.
    const Vec size = abs(terms[0]) + abs(terms[1]) + abs(terms[3]) + abs(terms[kRoots]);
    check.add(sizes, run.count, size);
  }
  if (is_spoilt || !check.passes(channels)) convolve_directly(op, run, panel);
  if (is_clamp(op.activation)) return;
  activate(op.activation, op.result + start + first, channels, run.count,
           run.step * output_stride(op));
}

GemmSplit split_signal(const Winograd& op, int threads) {
  const SignalSizes sizes(op);
  const std::int64_t tasks = sizes.groups * op.channel_groups;
  const bool is_even = tasks % threads == 0 || tasks >= std::int64_t{4} * threads;
  const std::int64_t parts =
      is_even ? 1 : lesser<std::int64_t>(threads, pieces_of(op.outputs, kPanelWidth));
  const std::int64_t floats =
      kSignalPoints * (sizes.point_stride + kSignalWeightStride + kSignalSumStride) +
      sizes.group_slots;
  return {sizes.groups, parts, sizes.groups * parts, floats * sizeof(float)};
}

void convolve_signal(const Winograd& op, const GemmSplit& split, std::int64_t task,
                     float* scratch) {
  static constexpr std::int64_t kOneRun = 0;
  const SignalSizes sizes(op);
  const WindowAxis& axis = op.window.width;
  const std::int64_t all_panels = pieces_of(op.outputs, kPanelWidth);
  const Range tiles = part_of(sizes.tiles, sizes.tiles, 1, sizes.groups, task / split.column_parts);
  const Range panels =
      part_of(all_panels, all_panels, 1, split.column_parts, task % split.column_parts);
  float* const weights = scratch;
  float* const sums = weights + kSignalPoints * kSignalWeightStride;
  float* const inputs = sums + kSignalPoints * kSignalSumStride;
  const Range slots = {sizes.slot_of(tiles.begin), sizes.slot_of(tiles.end - 1) + sizes.pieces};
  float* const peaks = inputs + kSignalPoints * sizes.point_stride;
  transform_signal(op, sizes, slots, inputs, peaks);

  std::int64_t rows[kMaxSignalTiles];
  OutputRun runs[kMaxSignalTiles];
  bool is_spoilt[kMaxSignalTiles];
  for (std::int64_t tile = tiles.begin, i = 0; tile < tiles.end; ++tile, ++i) {
    const std::int64_t phase = tile / sizes.phase_tiles;
    const std::int64_t x = phase % axis.dilation + tile % sizes.phase_tiles * 4 * axis.dilation;
    const std::int64_t slot = sizes.slot_of(tile) - slots.begin;
    rows[i] = slot * op.window.channels;
    runs[i] = {phase / axis.dilation, 0, x, axis.dilation,
               lesser<std::int64_t>(4, pieces_of(axis.output - x, axis.dilation))};
    float peak = 0;
    for (std::int64_t piece = 0; piece < sizes.pieces; ++piece)
      peak = greater(peak, peaks[slot + piece]);
    is_spoilt[i] = is_dwarfed(op, runs[i], peak);
  }

  const std::int64_t depth = sizes.pieces * op.window.channels;
  const std::int64_t step = pieces_of(depth, pieces_of(depth, kMaxSignalDepth));
  const std::int64_t fetches = kSignalPoints * pieces_of(tiles.size(), kTileRows) * depth / 4;
  Strip strip{};
  strip.run_offsets = &kOneRun;
  strip.columns = strip.right_stride = strip.result_stride = kPanelWidth;
  strip.next_block.step = pieces_of(op.weights.panel_bytes, fetches);
  strip.next_rows.address = reinterpret_cast<std::uintptr_t>(scratch);
  for (std::int64_t panel = panels.begin; panel < panels.end; ++panel) {
    // The next panel's weights arrive during this one's arithmetic.
    strip.next_block.address =
        reinterpret_cast<std::uintptr_t>(op.weights.data) + (panel + 1) * op.weights.panel_bytes;
    for (std::int64_t k = 0; k < depth; k += step) {
      strip.depth = strip.run_length = lesser(step, depth - k);
      (op.weights.format == PanelFormat::Half
           ? transform_filter<Half>
           : transform_filter<float>)(op, panel, {k, k + strip.depth}, weights);
      for (std::int64_t point = 0; point < kSignalPoints; ++point) {
        strip.right = reinterpret_cast<const std::byte*>(weights + point * kSignalWeightStride);
        for (std::int64_t i = 0, count = 0; i < tiles.size(); i += count) {
          count = strip_rows(tiles.size() - i);
          for (std::int64_t r = 0; r < count; ++r) {
            strip.rows[r] = inputs + point * sizes.point_stride + rows[i + r] + k;
          }
          strip.result = sums + point * kSignalSumStride + i * kPanelWidth;
          strip.addend = k > 0 ? strip.result : nullptr;
          multiply_strip(strip, count);
          strip.next_block.address += strip.next_block.step * (strip.depth / 4);
        }
      }
    }
    for (std::int64_t i = 0; i < tiles.size(); ++i) {
      if (i + 2 < tiles.size()) prefetch_outputs(op, runs[i + 2], panel);
      if (runs[i].count > 0) finish_run(op, runs[i], panel, sums + i * kPanelWidth, is_spoilt[i]);
    }
  }
}

}  // namespace

const Winograd1dKernels winograd_1d_kernels_table = {split_signal, convolve_signal};

}  // namespace aneext::backends::cpu::ANEEXT_ISA
