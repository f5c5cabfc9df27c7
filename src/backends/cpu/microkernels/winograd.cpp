#include "backends/cpu/microkernels/winograd.hpp"

#include "backends/cpu/microkernels/winograd_outputs.hpp"

// The polynomials are evaluated at 0, 1, -1, 2, -2 and infinity. That gives 36 independent matrix
// products, one for each point of a transformed tile.
namespace aneext::backends::cpu::ANEEXT_ISA {
namespace {

constexpr std::int64_t kPoints = 36;
constexpr std::int64_t kGroupTiles = 54;

// Each point's matrix is followed by a spare cache line, so that the 36 fall in different sets.
constexpr std::int64_t kWeightStride = (kChunkChannels + 1) * kPanelWidth;
constexpr std::int64_t kSumStride = (kGroupTiles + 1) * kPanelWidth;

/// A group's transformed input lies by chunk of channels, point, tile and channel. After it, each
/// tile has a float that is 1 if an output of it `is_dwarfed`.
std::int64_t point_stride(const WinogradSplit& split) {
  return split.group_tiles * kChunkChannels + kPanelWidth;
}

struct TilePlace {
  std::int64_t image;
  std::int64_t top;
  std::int64_t left;
};

TilePlace place_of(const Window& window, std::int64_t tile) {
  const std::int64_t across = pieces_of(window.width.output, 4);
  const std::int64_t down = pieces_of(window.height.output, 4);
  return {tile / across / down, tile / across % down * 4, tile % across * 4};
}

// Each transform works along one axis, reading `in(i)` and calling `out(i, value)`.

template <class In, class Out>
ANEEXT_INLINE void transform_inputs(In in, Out out) {
  const Vec d[6] = {in(0), in(1), in(2), in(3), in(4), in(5)};
  const Vec even_one = fma(d[2], splat(-4), d[4]);
  const Vec odd_one = fma(d[1], splat(-4), d[3]);
  const Vec even_two = d[4] - d[2];
  const Vec odd_two = d[3] - d[1];
  out(0, fma(d[0] - d[2], splat(4), even_two));
  out(1, even_one + odd_one);
  out(2, even_one - odd_one);
  out(3, fma(odd_two, splat(2), even_two));
  out(4, fma(odd_two, splat(-2), even_two));
  out(5, fma(odd_two, splat(-4), d[5] - d[3]));
}

/// Leaves out the factors in `kPointFactors`: the sums take them, at less cost.
template <class In, class Out>
ANEEXT_INLINE void transform_weights(In in, Out out) {
  const Vec g[3] = {in(0), in(1), in(2)};
  const Vec even_one = g[0] + g[2];
  const Vec even_two = fma(g[2], splat(4), g[0]);
  out(0, g[0]);
  out(1, even_one + g[1]);
  out(2, even_one - g[1]);
  out(3, fma(g[1], splat(2), even_two));
  out(4, fma(g[1], splat(-2), even_two));
  out(5, g[2]);
}

constexpr float kPointFactors[6] = {1.0F / 4, -1.0F / 6, -1.0F / 6, 1.0F / 24, 1.0F / 24, 1};

template <class In, class Out>
ANEEXT_INLINE void transform_sums(In in, Out out) {
  const Vec even_one = (in(1) + in(2)) * kPointFactors[1];
  const Vec odd_one = (in(1) - in(2)) * kPointFactors[1];
  const Vec even_two = (in(3) + in(4)) * kPointFactors[3];
  const Vec odd_two = (in(3) - in(4)) * kPointFactors[3];
  out(0, fma(in(0), splat(kPointFactors[0]), even_one + even_two));
  out(1, fma(odd_two, splat(2), odd_one));
  out(2, fma(even_two, splat(4), even_one));
  out(3, fma(odd_two, splat(8), odd_one) + in(5));
}

WinogradSplit split_winograd(const Winograd& op) {
  WinogradSplit split{};
  split.tiles =
      op.images * pieces_of(op.window.height.output, 4) * pieces_of(op.window.width.output, 4);
  split.group_tiles = pieces_of(split.tiles, pieces_of(split.tiles, kGroupTiles));
  split.groups = pieces_of(split.tiles, split.group_tiles);
  split.group_bytes =
      (pieces_of(op.window.channels, kChunkChannels) * kPoints * point_stride(split) +
       pieces_of(kGroupTiles, kPanelWidth) * kPanelWidth) *
      sizeof(float);
  split.scratch_bytes = kPoints * (kWeightStride + kSumStride) * sizeof(float);
  return split;
}

void transform_tile(const Winograd& op, const WinogradSplit& split, std::int64_t tile,
                    float* transformed) {
  const Window& window = op.window;
  const TilePlace place = place_of(window, tile);
  const std::int64_t stride = point_stride(split);
  const std::int64_t place_in_group = tile % split.group_tiles;
  Vec peaks = {};
  for (std::int64_t first = 0; first < window.channels; first += kChunkChannels) {
    float* const to = transformed + place_in_group * kChunkChannels;
    const float* pixels[6][6];
    for (int i = 0; i < 6; ++i) {
      for (int j = 0; j < 6; ++j) {
        const std::int64_t y = place.top + i - window.height.before;
        const std::int64_t x = place.left + j - window.width.before;
        const bool inside = y >= 0 && y < window.height.input && x >= 0 && x < window.width.input;
        const std::int64_t pixel = (place.image * window.height.input + y) * window.width.input + x;
        pixels[i][j] = inside ? op.x + pixel * input_stride(op) + first : kZeroChunk;
      }
    }
    for (std::int64_t c = 0; c < lesser(kChunkChannels, window.channels - first); c += kLanes) {
      Vec rows[6][6];
      for (int i = 0; i < 6; ++i) {
        Vec row[6];
        ANEEXT_UNROLL for (int j = 0; j < 6; ++j) row[j] = load(pixels[i][j] + c);
        peaks = max(peaks, peak_of(row));
        transform_inputs([&](int j) { return row[j]; }, [&](int j, Vec v) { rows[i][j] = v; });
      }
      for (int j = 0; j < 6; ++j) {
        transform_inputs([&](int i) { return rows[i][j]; },
                         [&](int i, Vec v) { store(to + (i * 6 + j) * stride + c, v); });
      }
    }
    transformed += kPoints * stride;
  }
  const float peak = max_lanes(peaks);
  const std::int64_t width = lesser<std::int64_t>(4, window.width.output - place.left);
  bool is_spoilt = false;
  for (std::int64_t y = place.top; y < lesser(place.top + 4, window.height.output); ++y)
    is_spoilt |= is_dwarfed(op, {place.image, y, place.left, 1, width}, peak);
  transformed[place_in_group] = is_spoilt ? 1 : 0;
}

template <class Element>
void transform_chunk(const std::byte* panel, std::int64_t channels, Range chunk, float* to) {
  const Element* const from = reinterpret_cast<const Element*>(panel) + chunk.begin * kPanelWidth;
  const std::int64_t tap_stride = channels * kPanelWidth;
  for (std::int64_t at = 0; at < chunk.size() * kPanelWidth; at += kLanes) {
    Vec columns[6][3];
    ANEEXT_UNROLL for (int j = 0; j < 3; ++j) {
      transform_weights([&](int i) { return load(from + (i * 3 + j) * tap_stride + at); },
                        [&](int i, Vec v) { columns[i][j] = v; });
    }
    ANEEXT_UNROLL for (int i = 0; i < 6; ++i) {
      transform_weights([&](int j) { return columns[i][j]; },
                        [&](int j, Vec v) { store(to + (i * 6 + j) * kWeightStride + at, v); });
    }
  }
}

/// Writes a panel of one tile's outputs, from its sums at the 36 points.
void finish_outputs(const Winograd& op, std::int64_t tile, std::int64_t panel, const float* sums,
                    bool is_spoilt) {
  const Window& window = op.window;
  const TilePlace place = place_of(window, tile);
  const std::int64_t height = lesser<std::int64_t>(4, window.height.output - place.top);
  const std::int64_t width = lesser<std::int64_t>(4, window.width.output - place.left);
  const std::int64_t first = panel * kPanelWidth;
  const std::int64_t channels = lesser(kPanelWidth, op.outputs - first);
  const std::int64_t pixel_stride = output_stride(op);
  const std::int64_t row_stride = window.width.output * pixel_stride;
  const std::int64_t start = offset_of(op, {place.image, place.top, place.left, 1, width});

  TileCheck<16> check;
  for (std::int64_t c = 0; c < channels; c += kLanes) {
    const auto sum_at = [&](int i, int j) { return load(sums + (i * 6 + j) * kSumStride + c); };
    Vec columns[4][6];
    Vec size = {};
    ANEEXT_UNROLL for (int j = 0; j < 6; ++j) {
      transform_sums([&](int i) { return sum_at(i, j); }, [&](int i, Vec v) { columns[i][j] = v; });
      const Vec inner = (abs(sum_at(3, j)) + abs(sum_at(4, j))) * kPointFactors[3];
      const Vec outer = fma(abs(sum_at(0, j)), splat(kPointFactors[0]), abs(sum_at(5, j)));
      const Vec column =
          fma(abs(sum_at(1, j)) + abs(sum_at(2, j)), splat(-kPointFactors[1]), inner + outer);
      size = fma(column, abs(splat(kPointFactors[j])), size);
    }
    TileWriter writer(op, first + c);
    Vec sizes[16];
    for (std::int64_t i = 0; i < height; ++i) {
      transform_sums([&](int j) { return columns[i][j]; },
                     [&](int j, Vec v) {
                       if (j >= width) return;
                       writer.write(start + i * row_stride + j * pixel_stride, v);
                       sizes[i * width + j] = writer.size_of(v);
                     });
    }
    check.add(sizes, height * width, size * 5.0F);
  }
  const bool is_accurate = !is_spoilt && check.passes(channels);
  for (std::int64_t i = 0; i < height; ++i) {
    if (!is_accurate)
      convolve_directly(op, {place.image, place.top + i, place.left, 1, width}, panel);
    if (is_clamp(op.activation)) continue;
    activate(op.activation, op.result + start + i * row_stride + first, channels, width,
             pixel_stride);
  }
}

void convolve_group(const Winograd& op, const WinogradSplit& split, std::int64_t group,
                    std::int64_t panel, const float* transformed, float* scratch) {
  static constexpr std::int64_t kOneRun = 0;
  const std::int64_t channels = op.window.channels;
  const std::int64_t tiles = lesser(split.group_tiles, split.tiles - group * split.group_tiles);
  const std::byte* const packed = op.weights.data + panel * op.weights.panel_bytes;
  const bool half = op.weights.format == PanelFormat::Half;
  float* const weights = scratch;
  float* const sums = scratch + kPoints * kWeightStride;

  Strip strip{};
  strip.run_offsets = &kOneRun;
  strip.columns = strip.right_stride = strip.result_stride = kPanelWidth;
  // The next panel's weights arrive during this one's arithmetic.
  const std::int64_t steps = kPoints * pieces_of(tiles, kTileRows) * channels / 4;
  strip.next_block.address = reinterpret_cast<std::uintptr_t>(packed) + op.weights.panel_bytes;
  strip.next_block.step = pieces_of(op.weights.panel_bytes, steps);
  strip.next_rows.step = 64;

  for (std::int64_t first = 0; first < channels; first += kChunkChannels) {
    const Range chunk = {first, lesser(channels, first + kChunkChannels)};
    (half ? transform_chunk<Half> : transform_chunk<float>)(packed, channels, chunk, weights);
    strip.depth = strip.run_length = chunk.size();
    for (std::int64_t point = 0; point < kPoints; ++point, transformed += point_stride(split)) {
      strip.right = reinterpret_cast<const std::byte*>(weights + point * kWeightStride);
      for (std::int64_t tile = 0; tile < tiles;) {
        const std::int64_t count = strip_rows(tiles - tile);
        for (std::int64_t r = 0; r < count; ++r) {
          strip.rows[r] = transformed + (tile + r) * kChunkChannels;
        }
        strip.next_rows.address =
            reinterpret_cast<std::uintptr_t>(strip.rows[count - 1] + kChunkChannels);
        strip.result = sums + point * kSumStride + tile * kPanelWidth;
        strip.addend = first > 0 ? strip.result : nullptr;
        multiply_strip(strip, count);
        strip.next_block.address += strip.next_block.step * (strip.depth / 4);
        tile += count;
      }
    }
  }
  for (std::int64_t tile = 0; tile < tiles; ++tile) {
    finish_outputs(op, group * split.group_tiles + tile, panel, sums + tile * kPanelWidth,
                   transformed[tile] != 0);
  }
}

}  // namespace

const WinogradKernels winograd_kernels_table = {split_winograd, transform_tile, convolve_group};

}  // namespace aneext::backends::cpu::ANEEXT_ISA
