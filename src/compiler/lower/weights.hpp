#pragma once

#include <deque>
#include <string>
#include <unordered_map>

#include "compiler/ir.hpp"
#include "transforms/lazy_constants.hpp"

namespace aneext::compiler {

/// The values that are the same in every run, in the forms that the engine takes.
class Weights {
 public:
  Weights();

  /// Whether the results of `op` are fixed too.
  bool defines_weights(const Op& op) const;

  /// Records an op that defines weights. It must outlive this.
  void add(const Op& op) { constants_.add(op); }

  /// The same for an op that has no results yet. Gives its first.
  ValuePtr derive(Op op);

  bool is_fixed(const ValuePtr& value) const { return constants_.contains(value); }

  /// Null for a constant.
  const Op* definition(const ValuePtr& value) const;

  mil::ConstantPtr expanded(const ValuePtr& value);

  /// A constant in fp16. Throws `Refusal` if it does not fit that, or the engine.
  ValuePtr half(const ValuePtr& value);

 private:
  transforms::ConstantPool pool_;
  transforms::LazyConstants constants_{pool_};
  transforms::LazyConstants::Memo evaluated_;
  std::deque<Op> derived_;
  std::unordered_map<std::string, ValuePtr> halves_;
};

/// In fp16, or null if a finite value is too large for that. A scalar never becomes zero, since it
/// is probably an epsilon.
mil::ConstantPtr narrowed(const mil::ConstantPtr& constant);

}  // namespace aneext::compiler
