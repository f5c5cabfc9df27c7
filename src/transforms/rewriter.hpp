#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

#include "mil/emitter.hpp"
#include "mil/walk.hpp"
#include "transforms/use_def.hpp"

namespace aneext::transforms {

/// One sweep over a block, on which every pass is built. A pattern sees each op in turn, looks back
/// at those before it, and may emit ops that replace it. It is not applied to what it emits.
///
/// Use counts stay true as ops are replaced: an op that nothing reads any more, or yet, counts as
/// no reader. Such ops are dropped at the end, so a pattern may emit and then give up.
class Rewriter final : public mil::Emitter, public UseDef {
 public:
  /// Gives the value that replaces the op's one result, or null to keep the op.
  using Pattern = std::function<ValuePtr(Rewriter&, const Op&)>;

  /// Does not enter nested blocks; see `mil::for_each_block`.
  static void run(mil::Block& block, const Pattern& pattern);

  /// Infers the op's type. It gets the origin of the current op, or the one set since.
  ValuePtr emit(std::string kind, std::vector<mil::Argument> args) override;
  void set_origin(const mil::Origin& origin) { origin_ = origin; }

  /// Adds an op unchecked, with its own results, which may be the current op's. Gives the first.
  ValuePtr insert(Op op);

  /// Replaces a current op of any number of results. The pattern then returns null.
  void replace(const Values& replacements);

  /// Takes out the op that defines `value`, for the replacement to hold in a block.
  Op extract(const ValuePtr& value);

 private:
  Rewriter() = default;
  void append(Op& op);
  void update_operands(Op& op);
  void update(Values& values);
  void add_uses(const ValuePtr& value, std::ptrdiff_t change);

  std::vector<Op*> ops_;  ///< In order. Each is still in the block, or else in `emitted_`.
  std::deque<Op> emitted_;
  std::unordered_set<const Op*> unused_;
  /// The block's ops keep the keys alive.
  PointerMap<mil::Value, ValuePtr> replacements_;
  std::vector<std::pair<const mil::Value*, std::ptrdiff_t>> pending_;  ///< For `add_uses`.
  const Op* current_ = nullptr;  ///< Null once it is replaced.
  std::optional<mil::Origin> origin_;
};

}  // namespace aneext::transforms
