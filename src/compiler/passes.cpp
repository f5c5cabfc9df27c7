#include "compiler/passes.hpp"

#include "core/host.hpp"
#include "transforms/passes.hpp"

namespace aneext::compiler {

void run_passes(std::span<const Pass> passes, mil::Block& block, PassContext& context) {
  for (const Pass& pass : passes) {
    throw_if_stopped();
    pass.run(block, context);
    transforms::dump_ir(pass.name, block);
  }
}

std::span<const Pass> function_passes() {
  static constexpr Pass kPasses[] = {
      {"canonicalize", [](mil::Block& block, PassContext&) { transforms::canonicalize(block); }},
      {"raise", [](mil::Block& block, PassContext&) { transforms::raise(block); }},
      {"lower_composites", lower_composites},
      {"simplify", simplify},
      {"mask_updates", mask_updates},
      {"rescale_norms", rescale_norms},
      {"fold_long_axes", fold_long_axes},
      {"hoist_scales", hoist_scales},
      {"lift_softmax_weights", lift_softmax_weights},
      {"tile_long_axes", tile_long_axes},
      {"keep_tiles_apart", keep_tiles_apart}};
  return kPasses;
}

std::span<const Pass> segment_passes() {
  static constexpr Pass kPasses[] = {{"split_attention", split_attention},
                                     {"assign_layouts", assign_layouts},
                                     {"fuse_affine", fuse_affine},
                                     {"respell_silu_gates", respell_silu_gates},
                                     {"apply_workarounds", apply_workarounds},
                                     {"legalize_outer_axes", legalize_outer_axes},
                                     {"check_limits", check_limits}};
  return kPasses;
}

}  // namespace aneext::compiler
