#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "backends/emulator/passes.hpp"
#include "backends/emulator/rounding.hpp"
#include "core/dtype.hpp"
#include "mil/ops/window.hpp"
#include "transforms/rewriter.hpp"

// Winograd's F(2, 3) along the width. From inputs d0 to d3 and taps g0 to g2, with h(+) and h(-)
// for (g0 + g1 + g2) / 2 and (g0 - g1 + g2) / 2, two neighbouring outputs are
//
//     (d0 - d2) g0 + (d1 + d2) h(+) + (d2 - d1) h(-)
//     (d3 - d1) g2 + (d1 + d2) h(+) - (d2 - d1) h(-)
//
// Each bracket is rounded to fp16, and each output is one sum: here, a convolution of width 1.
namespace aneext::backends::emulator {
namespace {

bool takes_transform(const mil::Op& op) {
  if (op.kind != "conv" || op.type("x").rank() != 4 || op.integer("groups") != 1) return false;
  const mil::Constant* weight = op.known("weight");
  const auto fits = [](const mil::WindowAxis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1 && axis.output > 0;
  };
  return weight != nullptr && weight->has_data() && weight->count() > 0 &&
         weight->type.dtype == DType::Float16 && op.type("x").dtype == DType::Float16 &&
         mil::count_of(op.results[0]) > 0 && std::ranges::all_of(mil::window_axes(op), fits);
}

/// The factors of the three brackets follow one another along the input channels.
mil::ValuePtr transformed_weight(const mil::Constant& weight, bool second) {
  const Shape& shape = weight.type.shape;
  const std::vector<float> taps = weight.floats();
  const std::int64_t rows = shape[1] * 3;
  std::vector<std::uint16_t> factors(taps.size());
  for (std::int64_t i = 0; i < shape[0] * rows; ++i) {
    const float* const g = taps.data() + 3 * i;
    const auto halved = [&](double middle) {
      return round_result(static_cast<float>((static_cast<double>(g[0]) + middle + g[2]) / 2));
    };
    std::uint16_t* const to = factors.data() + i / rows * 3 * rows + i % rows;
    to[0] = float_to_half(g[second ? 2 : 0]);
    to[rows] = float_to_half(halved(g[1]));
    to[2 * rows] = float_to_half(second ? -halved(-g[1]) : halved(-g[1]));
  }
  return mil::make_value(mil::make_constant(DType::Float16, Shape{shape[0], 3 * shape[1], 3, 1},
                                            Bytes::adopt(std::move(factors))));
}

mil::ValuePtr transform_conv(transforms::Rewriter& rewriter, const mil::Op& op) {
  if (!takes_transform(op)) return nullptr;
  const std::vector<mil::WindowAxis> axes = mil::window_axes(op);
  const std::int64_t pairs = ceil_div(axes[1].output, 2);
  mil::ValuePtr x = rewriter.pad(op.input("x"), 2, axes[0].pad_before, axes[0].pad_after);
  x = rewriter.pad(x, 3, axes[1].pad_before, axes[1].pad_after + axes[1].output % 2);
  std::array<mil::ValuePtr, 4> d;
  for (std::int64_t i = 0; i < 4; ++i) d[i] = rewriter.sample(x, 3, i, pairs, 2);
  const mil::ValuePtr sum = rewriter.add(d[1], d[2]);
  const mil::ValuePtr difference = rewriter.sub(d[2], d[1]);

  mil::Values outputs;
  for (const bool second : {false, true}) {
    const mil::ValuePtr outer = second ? rewriter.sub(d[3], d[1]) : rewriter.sub(d[0], d[2]);
    std::vector<mil::Argument> args = {
        {"x", rewriter.concat({outer, sum, difference}, 1)},
        {"weight", transformed_weight(op.constant("weight"), second)}};
    if (op.has("bias")) args.emplace_back("bias", op.input("bias"));
    outputs.push_back(rewriter.emit("conv", std::move(args)));
  }
  const mil::ValuePtr joined = rewriter.emit(
      "concat",
      {{"values", outputs}, {"axis", mil::int_value(3)}, {"interleave", mil::bool_value(true)}});
  return rewriter.slice(joined, 3, 0, axes[1].output);
}

}  // namespace

void transform_convolutions(mil::Block& block) { transforms::Rewriter::run(block, transform_conv); }

}  // namespace aneext::backends::emulator
