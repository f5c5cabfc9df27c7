#include <algorithm>
#include <vector>

#include "backends/cpu/kernels/around_axis.hpp"
#include "backends/cpu/kernels/registry.hpp"
#include "backends/cpu/thread_pool.hpp"
#include "core/dtype.hpp"
#include "mil/ops/axes.hpp"

namespace aneext::backends::cpu {
namespace {

/// A scale and a zero point for each channel: each index of the op's axis, or the whole tensor.
struct ChannelScales {
  AroundAxis lanes;
  std::vector<float> scales;
  std::vector<float> zeros;
};

ChannelScales channel_scales(const OpContext& context) {
  const mil::Op& op = context.op();
  const auto values = [&](std::string_view name) {
    if (!op.has(name)) return std::vector{0.0F};
    return (context.is_constant(op.input(name)) ? *context.constant(op.input(name))
                                                : op.constant(name))
        .floats();
  };
  ChannelScales channels{
      {Shape{1, element_count(op.shape("input"))}, 0}, values("scale"), values("zero_point")};
  if (channels.scales.size() != 1 || channels.zeros.size() != 1) {
    channels.lanes = AroundAxis(op.shape("input"), mil::axis_of(op, "input"));
    for (std::vector<float>* list : {&channels.scales, &channels.zeros}) {
      list->resize(static_cast<std::size_t>(channels.lanes.size), float{list->front()});
    }
  }
  return channels;
}

template <class From, class To, class Map>
void emit_channel_map(OpContext& context, Map map) {
  const ChannelScales channels = channel_scales(context);
  const Slot x = context.input("input");
  const Slot y = context.output();
  const std::int64_t count = element_count(context.output_shape());
  context.emit([=](const Frame& frame) {
    const From* in = frame.at<From>(x);
    To* out = frame.at<To>(y);
    const AroundAxis& lanes = channels.lanes;
    parallel_ranges(
        frame.threads(), count, grain_for(1), [&](std::int64_t begin, std::int64_t end, int) {
          auto channel = static_cast<std::size_t>(begin / lanes.inner % lanes.size);
          for (std::int64_t stop = begin - begin % lanes.inner; begin < end; begin = stop) {
            stop = std::min(end, stop + lanes.inner);
            const float scale = channels.scales[channel];
            const float zero = channels.zeros[channel];
            for (std::int64_t i = begin; i < stop; ++i) out[i] = map(in[i], scale, zero);
            if (++channel == channels.scales.size()) channel = 0;
          }
        });
  });
}

void plan_quantize(OpContext& context) {
  const IntegerRange range = integer_range(context.output_dtype());
  const auto low = static_cast<float>(range.min);
  const auto high = static_cast<float>(range.max);
  emit_channel_map<float, std::int32_t>(context, [=](float x, float scale, float zero) {
    // In this order NaN saturates too. Adding 1.5 * 2^23 rounds to a whole number, ties to even.
    const float steps = std::min(high - zero, std::max(low - zero, x / scale));
    return static_cast<std::int32_t>((steps + 0x1.8p23F) - 0x1.8p23F + zero);
  });
}

void plan_dequantize(OpContext& context) {
  const auto map = [](auto x, float scale, float zero) {
    return (static_cast<float>(x) - zero) * scale;
  };
  if (context.op().type("input").dtype == DType::UInt32) {
    return emit_channel_map<std::uint32_t, float>(context, map);
  }
  emit_channel_map<std::int32_t, float>(context, map);
}

}  // namespace

void add_quantization_kernels(KernelTable& table) {
  table["dequantize"] = plan_dequantize;
  table["quantize"] = plan_quantize;
}

}  // namespace aneext::backends::cpu
