// The wide tensor inside an inverted residual block, which then never leaves the cache.

#include <algorithm>

#include "backends/cpu/fusion/patterns.hpp"
#include "backends/cpu/kernels/convolution/sliding.hpp"
#include "mil/ops/window.hpp"

namespace aneext::backends::cpu {

bool is_pointwise(const mil::Op& conv) {
  return conv.integer("groups") == 1 &&
         std::ranges::all_of(mil::window_axes(conv), [](const mil::WindowAxis& axis) {
           return axis.kernel == 1 && axis.stride == 1 && axis.input == axis.output;
         });
}

mil::ValuePtr fuse_expansion(Rewriter& rewriter, const mil::Op& op) {
  if (op.kind != "conv" || !transforms::has_float_result(op)) return nullptr;
  const mil::Op* const first = rewriter.sole_producer(op.input("x"), "conv");
  if (first == nullptr || first->has("residual") || first->has("expansion") ||
      !is_pointwise(*first) || element_count(first->shape("x")) == 0 || !suits_expansion(op)) {
    return nullptr;
  }
  mil::Op fused = op;
  fused.set({"x", first->input("x")});
  fused.set({"expansion", first->input("weight")});
  if (first->has("bias")) fused.set({"expansion_bias", first->input("bias")});
  if (first->has("activation")) fused.set({"expansion_activation", first->input("activation")});
  return rewriter.insert(std::move(fused));
}

}  // namespace aneext::backends::cpu
