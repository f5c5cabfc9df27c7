#include "backends/cpu/microkernels/winograd_outputs.hpp"

namespace aneext::backends::cpu::ANEEXT_ISA {

void convolve_directly(const Winograd& op, const OutputRun& run, std::int64_t panel) {
  static constexpr std::int64_t kOneRun = 0;
  const Window& window = op.window;
  float sums[4 * kPanelWidth] = {};
  Strip strip{};
  strip.run_offsets = &kOneRun;
  strip.columns = strip.right_stride = strip.result_stride = kPanelWidth;
  strip.half = op.weights.format == PanelFormat::Half;
  strip.right = op.weights.data + panel * op.weights.panel_bytes;
  strip.next_block.address = strip.next_rows.address = reinterpret_cast<std::uintptr_t>(sums);
  for (std::int64_t tap = 0; tap < window.height.taps * window.width.taps; ++tap) {
    const std::int64_t y = run.y + tap / window.width.taps - window.height.before;
    const std::int64_t left =
        run.x + tap % window.width.taps * window.width.dilation - window.width.before;
    for (std::int64_t c = 0; c < window.channels; c += kChunkChannels) {
      strip.depth = strip.run_length = lesser(kChunkChannels, window.channels - c);
      for (std::int64_t first = 0; first < run.count; first += kTileRows) {
        const std::int64_t count = lesser<std::int64_t>(kTileRows, run.count - first);
        for (std::int64_t r = 0; r < count; ++r) {
          const std::int64_t x = left + (first + r) * run.step;
          const bool inside = y >= 0 && y < window.height.input && x >= 0 && x < window.width.input;
          const std::int64_t pixel = (run.image * window.height.input + y) * window.width.input + x;
          strip.rows[r] = inside ? op.x + pixel * input_stride(op) + c : kZeroChunk;
        }
        strip.addend = strip.result = sums + first * kPanelWidth;
        multiply_strip(strip, count);
      }
      strip.right += strip.depth * kPanelWidth * (strip.half ? 2 : 4);
    }
  }
  for (std::int64_t c = 0; c < lesser(kPanelWidth, op.outputs - panel * kPanelWidth); c += kLanes) {
    TileWriter writer(op, panel * kPanelWidth + c);
    for (std::int64_t r = 0; r < run.count; ++r) {
      writer.write(offset_of(op, run) + r * run.step * output_stride(op),
                   load(sums + r * kPanelWidth + c));
    }
  }
}

}  // namespace aneext::backends::cpu::ANEEXT_ISA
