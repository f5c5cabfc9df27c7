#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "compiler/ir.hpp"
#include "compiler/rules/note.hpp"
#include "compiler/rules/target.hpp"
#include "transforms/match.hpp"
#include "transforms/rewriter.hpp"

// The engine compiler's passes.
namespace aneext::compiler {

using transforms::as_scaled;
using transforms::Rewriter;
using transforms::UseDef;

/// Each with the `mil::Origin::source` of the op that it concerns.
using Notes = std::vector<std::pair<std::size_t, Note>>;

/// By the `mil::Origin::source` of an op, that of the earlier layer whose weights have taken it in.
using Folds = std::unordered_map<std::size_t, std::size_t>;

struct PassContext {
  const Target& target;
  /// Values will get their scales from samples, so no pass need provide for every size.
  bool will_rescale = false;
  Folds folded_into = {};
  Notes notes = {};
  /// The values that each run scales to just below their limit, which they therefore never pass.
  Values fitted = {};

  /// Records that `op` was rewritten, and why.
  void note(const Op& op, Rule rule, std::string message, Verdict verdict = Verdict::Rewritten) {
    notes.emplace_back(op.origin.source, Note{verdict, rule, std::move(message)});
  }
};

struct Pass {
  std::string_view name;
  void (*run)(mil::Block&, PassContext&);
};

/// Runs the passes in turn, and dumps the IR after each.
void run_passes(std::span<const Pass> passes, mil::Block& block, PassContext& context);

/// The passes over a whole function, in their order. They keep the model's types and its meaning,
/// so what they make can still run on the CPU.
std::span<const Pass> function_passes();

/// The passes over the lowered ops of one engine segment, in their order.
std::span<const Pass> segment_passes();

/// Spells each composite op in the one way that the passes after it make safe for fp16, and
/// brings the mask of each softmax within fp16 (R35).
void lower_composites(mil::Block& block, PassContext& context);

/// Removes operands that the engine has no use for.
void simplify(mil::Block& block, PassContext& context);

/// Turns a scatter into a cache, or a `slice_update` at a run-time position, into a `select` under
/// a small mask.
void mask_updates(mil::Block& block, PassContext& context);

/// The values that nothing reads before they have been saturated as a mask.
ValueSet find_masks(const mil::Block& block);

/// Whether the rows along the last axis of one of those reach their softmax as they are.
bool keeps_its_rows(const mil::Block& body, const ValuePtr& mask);

/// Divides by the largest magnitude before squares are summed (R44).
void rescale_norms(mil::Block& block, PassContext& context);

/// Whether no axis of the engine, not even its channels, is that long (R24, R25).
inline bool is_too_long(std::int64_t length) { return length > kEngineChannels; }
inline bool has_long_axis(const ValuePtr& value) {
  return std::ranges::any_of(shape_of(value), is_too_long);
}

/// Where a reshape makes such an axis, as in a group norm, gives the norms, reductions and
/// elementwise ops after it two axes instead.
void fold_long_axes(mil::Block& block, PassContext& context);

/// Whether `op` gives the elements of its `x`, only in another shape or order.
inline bool is_view(const Op& op) {
  return has_trait(op, Trait::Reshapes) || op.kind == "transpose";
}

/// Folds constant factors and terms, and those of norms, into the weights of a layer next to them.
/// That changes the sizes of a product's terms (R64), so `rescale` must follow.
void fold_affine(mil::Block& block, PassContext& context);

/// Moves a factor below 1 from after a product to before it (R29), as far as small terms allow
/// (R64).
void hoist_scales(mil::Block& block, PassContext& context);

/// Scales up the weights of a long softmax for their product (R32, R64).
void lift_softmax_weights(mil::Block& block, PassContext& context);

/// Splits products and convolutions whose axes are too long (R24).
void tile_long_axes(mil::Block& block, PassContext& context);

/// Where the tiles are too long to join, applies the same kinds of op to each tile, if that leaves
/// nothing for the CPU to join.
void keep_tiles_apart(mil::Block& block, PassContext& context);

/// Takes a few queries at a time where the scores would not fit on the chip (R53).
void split_attention(mil::Block& block, PassContext& context);

/// Puts every tensor at rank 4, or 5, with its axes in the order that needs the fewest transposes:
/// ops that work in any order take that of their operands (R54). Ports keep their shapes.
void assign_layouts(mil::Block& block, PassContext& context);

/// Merges a bias into its convolution, and makes one op at most of a norm's scale and shift (R69).
void fuse_affine(mil::Block& block, PassContext& context);

/// The results of the `sigmoid` ops that are multiplied by their own operand, in any arrangement.
ValueSet find_silu_gates(const mil::Block& block);

/// Writes those with `tanh`, since Apple's compiler would make the product a `silu` (R67).
void respell_silu_gates(mil::Block& block, PassContext& context);

/// The x and the factor, if `op` is reshape(x * factor) of a reshaped x and of 1,024 constant
/// factors or more, one for each channel (R19).
std::optional<std::pair<ValuePtr, ValuePtr>> scale_between_reshapes(const UseDef& ir, const Op& op);

/// The note for R41. Layout assignment avoids most such slices, and a workaround the others.
inline constexpr const char* kSliceTransposed =
    "a slice that starts inside the last axis corrupts values, so it is taken transposed";

/// Rewrites the combinations of legal ops that fail or give wrong values (R9, R19, R39, R41,
/// R42).
void apply_workarounds(mil::Block& block, PassContext& context);

/// Whether a `pad` lengthens any axis but the last two.
bool pads_outer_axes(const Op& pad);

/// Rewrites what the engine does not do to batch and channels: padding them (R68), and transposing
/// too many (R25). Only the layouts tell which axes those are.
void legalize_outer_axes(mil::Block& block, PassContext& context);

/// What speaks against a tensor of this shape, if anything (R23 to R25).
std::optional<Note> judge_shape(const Shape& shape, const Target& target);

/// Notes, with the verdict `Cpu`, every op that is still past a limit (R23 to R25).
void check_limits(mil::Block& block, PassContext& context);

}  // namespace aneext::compiler
