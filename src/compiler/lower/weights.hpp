#pragma once

#include <deque>
#include <string>
#include <unordered_map>

#include "compiler/rewrite/emitter.hpp"

namespace aneext::compiler {

/// The values that are the same in every run: constants, compressed weights and what ops make of
/// them. Each is computed only if the engine needs it in full.
class Weights {
 public:
  /// Whether the results of `op` are fixed too.
  bool defines_weights(const Op& op) const;

  /// Records such an op, which has its results and must outlive this.
  void add(const Op& op);

  /// Adds such an op that has no results yet. Equal ops give the same value.
  ValuePtr derive(Op op);

  bool is_fixed(const ValuePtr& value) const;

  /// Null for a constant.
  const Op* definition(const ValuePtr& value) const;

  mil::ConstantPtr expanded(const ValuePtr& value);

  /// A constant in fp16. Throws `Refusal` if it does not fit that, or the engine.
  ValuePtr half(const ValuePtr& value);

 private:
  mil::ConstantPtr compute(const Op& op, const ValuePtr& result, int depth);
  mil::ConstantPtr expanded(const ValuePtr& value, int depth);

  std::deque<Op> derived_;
  std::unordered_map<std::string, ValuePtr> by_recipe_;
  std::unordered_map<const mil::Value*, const Op*> definitions_;
  std::unordered_map<const mil::Value*, mil::ConstantPtr> evaluated_;
  std::unordered_map<ValuePtr, ValuePtr> halves_;
};

}  // namespace aneext::compiler
