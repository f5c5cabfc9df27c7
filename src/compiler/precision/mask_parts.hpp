#pragma once

#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "compiler/ir.hpp"
#include "transforms/constant_pool.hpp"
#include "transforms/fold.hpp"
#include "transforms/ranges.hpp"
#include "transforms/rewriter.hpp"

namespace aneext::compiler {

/// The depth of -inf. fp32's lowest value has half of it, since two of those overflow.
inline constexpr double kInfiniteDepth = 128;

/// What a softmax reads, as parts that fp16 holds: scores + offsets - depth * (a huge number).
/// Each is fp32, broadcasts to the whole, and is absent where it would be 0.
struct MaskParts {
  ValuePtr scores = {};
  Values offsets = {};  ///< Not yet added up, lest a low one round the others away.
  ValuePtr depth = {};
  bool absorbs = false;  ///< Whether a depth can stand for a finite number.
};

/// Takes sums of scores and masks apart, and edits none of the model's values. The parts mean the
/// same whichever term is taken for the mask, so that choice decides only the cost.
class MaskSplitter final : public mil::Emitter {
 public:
  /// `activations` and `ranges` must cover each value by the time that it is split.
  MaskSplitter(transforms::Rewriter& rewriter, const Values& inputs, const ValueSet& activations,
               transforms::Ranges& ranges);

  /// None if there is no mask in `scores`.
  std::optional<MaskParts> split_scores(const ValuePtr& scores) {
    return find(scores, 1, false, 0);
  }
  /// Of a float mask, or of a bool one that hides where it is false.
  MaskParts split_mask(const ValuePtr& mask);
  MaskParts sum(const MaskParts& a, const MaskParts& b);

  /// Folds what is constant, so that its range is exact.
  ValuePtr emit(std::string kind, std::vector<mil::Argument> args) override;

  ValuePtr widened(const ValuePtr& x) { return cast(x, DType::Float32); }
  /// `x`, raised to fp16's lowest value if it can be lower.
  ValuePtr saturated(const ValuePtr& x);
  /// The saturated sum; null for no terms.
  ValuePtr total(const Values& offsets);

 private:
  // These give the parts of `factor` times a value. With `is_mask`, it lies beside the scores.
  std::optional<MaskParts> find(const ValuePtr& value, double factor, bool is_mask, int steps);
  std::optional<MaskParts> look_into(const Op& op, double factor, bool is_mask, int steps);
  std::optional<MaskParts> of_sum(const Op& op, double factor, bool is_mask, int steps);
  std::optional<MaskParts> of_choice(const Op& op, double factor, bool is_mask, int steps);
  std::optional<MaskParts> of_gated(const Op& op, double factor, int steps);
  std::optional<MaskParts> of_flags(const ValuePtr& x, double factor, bool is_mask);
  std::optional<MaskParts> of_any(const ValuePtr& value, double factor);
  MaskParts of_constant(const mil::Constant& constant, double factor);
  MaskParts plain(const ValuePtr& value, double factor, bool is_mask);

  /// `op` on each part of its data in turn.
  MaskParts each_part(const Op& op, const std::vector<MaskParts>& operands);
  bool rises(const ValuePtr& value, double factor);
  bool is_activation(const ValuePtr& value) const { return activations_.contains(value.get()); }

  transforms::Rewriter& rewriter_;
  const ValueSet& activations_;
  transforms::Ranges& ranges_;
  transforms::Ranges if_flags_;  ///< If every input were between 0 and 1.
  transforms::ConstantPool pool_;
  transforms::Folder folder_{pool_};
  // Every layer of a model has the same mask.
  std::map<std::tuple<ValuePtr, double, bool>, std::optional<MaskParts>> found_;
  std::map<ValuePtr, MaskParts> masks_;
};

}  // namespace aneext::compiler
