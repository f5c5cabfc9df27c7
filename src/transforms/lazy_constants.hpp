#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>

#include "transforms/constant_pool.hpp"

namespace aneext::transforms {

/// The values of one function that are the same in every run and were not folded, such as
/// compressed weights. Each is computed only when a device needs it in full.
class LazyConstants {
 public:
  /// Holds what has been computed, by identity, for as long as the caller wants it kept.
  using Memo = std::unordered_map<std::string, mil::ConstantPtr>;

  struct Definition {
    const mil::Op* op = nullptr;
    std::string identity = {};
    int depth = 1;                  ///< The longest chain of ops that leads to the value.
    std::int64_t max_elements = 0;  ///< Of any result on the way.
  };

  explicit LazyConstants(ConstantPool& pool) : pool_(pool) {}

  /// Records an op that reads only values that this contains. It must outlive this.
  /// `by_content` is a constant operand that each specialisation makes anew.
  void add(const mil::Op& op, const mil::ValuePtr& by_content = nullptr);

  /// True for a plain constant too.
  bool contains(const mil::ValuePtr& value) const { return value->constant || find(value); }
  /// Null for a plain constant, or a value that a run computes.
  const Definition* find(const mil::ValuePtr& value) const;

  // These throw `CompileError` for a value that a run computes.
  std::string identity(const mil::ValuePtr& value) const;
  mil::ConstantPtr evaluate(const mil::ValuePtr& value, Memo& memo) const;

 private:
  const Definition& definition_of(const mil::ValuePtr& value) const;

  ConstantPool& pool_;
  std::unordered_map<const mil::Value*, Definition> definitions_;
};

}  // namespace aneext::transforms
