#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <tuple>

#include "compiler/passes.hpp"
#include "compiler/precision/mask_parts.hpp"

namespace aneext::compiler {

bool zeroes_masked_rows(const Op& op);
/// Whether `op` compares a value with itself.
bool tests_for_nan(const Op& op);

/// Spells a softmax or an attention so that its mask acts in fp16 as it does in fp32 (R35).
class MaskLowering {
 public:
  MaskLowering(Rewriter& rewriter, const Values& inputs, const ValueSet& activations,
               PassContext& context);

  /// Call it on each op in turn, with the value that stands for its result from now on.
  void learn(const Op& op, const ValuePtr& result);

  /// What replaces a `softmax`, a `masked_softmax` or an `attention`; null if it needs no change.
  ValuePtr lower(const Op& op);

 private:
  /// A mask, ready for the scores of one axis. What would change nothing is null.
  struct Saturated {
    ValuePtr term = {};     ///< To add to the scores. The highest of each row is not negative.
    ValuePtr counts = {};   ///< Whether a key's score counts. If it is set, `term` is 0 there.
    ValuePtr hidden = {};   ///< Whether a key gets no weight.
    ValuePtr is_live = {};  ///< False for a row whose mask is so low that fp32 loses its scores.
    ValuePtr sees = {};     ///< False for a row that is -inf throughout.
  };

  const Saturated& saturate(const MaskParts& parts, std::size_t rank, std::int64_t axis);
  ValuePtr saturate_offsets(Values offsets, const Saturated& mask, std::int64_t axis);
  ValuePtr unless_always(const ValuePtr& flags, bool expected);
  ValuePtr mask_scores(ValuePtr scores, const Saturated& mask, const Shape& shape);
  ValuePtr only_where(const ValuePtr& flags, const ValuePtr& x);
  void doubt_guard(const Op& op, const ValuePtr& scores);
  ValuePtr lower_softmax(const Op& op);
  ValuePtr lower_attention(const Op& op);

  Rewriter& rewriter_;
  PassContext& context_;
  transforms::Ranges ranges_;
  MaskSplitter splitter_;
  std::map<std::tuple<Values, ValuePtr, std::size_t, std::int64_t>, Saturated> saturated_;
};

}  // namespace aneext::compiler
