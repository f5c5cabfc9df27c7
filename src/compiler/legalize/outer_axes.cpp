#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "compiler/passes.hpp"
#include "mil/ops/axes.hpp"
#include "mil/rearrange.hpp"

namespace aneext::compiler {
namespace {

ValuePtr concatenate_margins(Rewriter& rewriter, const Op& op, PassContext& context) {
  if (!pads_outer_axes(op)) return nullptr;
  ValuePtr x = op.input("x");
  if (2 * (count_of(op.results[0]) - count_of(x)) > kEngineWeightBytes) {
    context.note(op, Rule::WeightBytes, "its padding is larger than a program holds", Verdict::Cpu);
    return nullptr;
  }
  context.note(op, Rule::PaddedAxes,
               "the engine pads only height and width, so it is joined with constants");
  const mil::ConstantPtr filler =
      reshaped(op.input("constant_val")->constant, Shape(rank_of(x), 1));
  Shape amounts = mil::pad_amounts(op);
  for (std::size_t axis = 0; axis + 2 < rank_of(x); ++axis) {
    Values parts = {x};
    for (const std::size_t side : {0U, 1U}) {
      Shape margin = shape_of(x);
      margin[axis] = std::exchange(amounts[2 * axis + side], 0);
      if (margin[axis] == 0) continue;
      parts.insert(side == 0 ? parts.begin() : parts.end(),
                   mil::make_value(repeated(filler, margin)));
    }
    x = rewriter.concat(parts, axis);
  }
  if (shape_of(x) == shape_of(op.results[0])) return x;
  Op rest{op.kind, op.args};
  rest.set({"x", x});
  rest.set({"pad", mil::ints_value(amounts)});
  return rewriter.emit(rest.kind, rest.args);
}

// No other axis could hold such channels, so they stay where they are.
ValuePtr transpose_in_tiles(Rewriter& rewriter, const Op& op, PassContext& context) {
  const ValuePtr& x = op.input("x");
  const std::int64_t channels = shape_of(x)[1];
  const std::int64_t tile = context.target.extent;
  const Axes perm = op.integers("perm");
  if (channels <= tile || channels > kEngineChannels || perm[1] != 1) return nullptr;
  context.note(op, Rule::Channels, cat("it is transposed ", tile, " channels at a time"));
  Values parts;
  for (std::int64_t first = 0; first < channels; first += tile) {
    parts.push_back(
        rewriter.transpose(rewriter.slice(x, 1, first, std::min(tile, channels - first)), perm));
  }
  return rewriter.concat(parts, 1);
}

}  // namespace

bool pads_outer_axes(const Op& pad) {
  const Shape& from = pad.shape("x");
  const auto outer = std::max<std::ptrdiff_t>(std::ssize(from) - 2, 0);
  return !std::equal(from.begin(), from.begin() + outer, shape_of(pad.results[0]).begin());
}

void legalize_outer_axes(mil::Block& block, PassContext& context) {
  Rewriter::run(block, [&](Rewriter& rewriter, const Op& op) -> ValuePtr {
    if (op.kind == "pad") return concatenate_margins(rewriter, op, context);
    return op.kind == "transpose" ? transpose_in_tiles(rewriter, op, context) : nullptr;
  });
}

}  // namespace aneext::compiler
