#include "backends/cpu/fusion/fusion.hpp"

#include <algorithm>
#include <cmath>

#include "backends/cpu/fusion/patterns.hpp"
#include "backends/cpu/kernels/registry.hpp"
#include "core/dtype.hpp"
#include "mil/composite.hpp"
#include "mil/unrounded.hpp"
#include "transforms/passes.hpp"

namespace aneext::backends::cpu {
namespace {

mil::ValuePtr lower_composite(Rewriter& rewriter, const mil::Op& op) {
  if (!is_composite(op) || kernel_table().contains(op.kind)) return nullptr;
  const auto scale = op.kind == "attention" ? static_cast<float>(attention_scale(op)) : 0;
  if (!(scale > 0 && std::isnormal(scale))) return mil::expand(rewriter, op);
  mil::Op fused{"scaled_dot_product_attention", op.args, op.results};
  if (op.has("mask")) fused.set({"attn_mask", op.input("mask")});
  fused.erase("mask");
  if (!op.flag("zero_masked_rows")) fused.erase("zero_masked_rows");
  return rewriter.insert(std::move(fused));
}

bool is_float_cast(const mil::Op& op) {
  return op.kind == "cast" && is_float(op.type("x").dtype) && transforms::has_float_result(op);
}

// A run holds every float type as fp32.
mil::ValuePtr drop_float_cast(Rewriter& /*rewriter*/, const mil::Op& op) {
  return is_float_cast(op) ? op.input("x") : nullptr;
}

}  // namespace

void fuse(mil::Block& block, bool may_round) {
  // The patterns below read constants as fp16 holds them.
  mil::spell_out_severe_rounding(block);
  transforms::canonicalize(block);
  transforms::dump_ir("canonicalize", block);
  transforms::raise(block);
  transforms::dump_ir("raise", block);
  const auto run = [&](std::string_view name, const Rewriter::Pattern& pattern,
                       bool (*may_match)(const mil::Op&) = nullptr) {
    mil::for_each_block(block, [&](mil::Block& each) {
      if (may_match == nullptr || std::ranges::any_of(each.ops, may_match))
        Rewriter::run(each, pattern);
    });
    transforms::dump_ir(name, block);
  };
  run("lower_composites", lower_composite, mil::is_composite);
  mil::spell_out_rounding(block);
  run("drop_float_casts", drop_float_cast, is_float_cast);
  run("fuse_levels", fuse_levels, [](const mil::Op& op) { return op.is_constexpr(); });
  if (may_round) run("allow_rounding", allow_rounding);
  run("fuse_epilogues", fuse_epilogue);
  run("convolve_before_resize", convolve_before_resize, is_resize);
  run("fuse_expansions", fuse_expansion, [](const mil::Op& op) { return op.kind == "conv"; });
  run("chain_elementwise", chain_elementwise);
}

}  // namespace aneext::backends::cpu
