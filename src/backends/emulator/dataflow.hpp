#pragma once

#include <algorithm>
#include <initializer_list>
#include <string_view>
#include <unordered_map>

#include "mil/ir.hpp"
#include "mil/walk.hpp"

namespace aneext::backends::emulator {

inline bool is_one_of(const mil::Op* op, std::initializer_list<std::string_view> kinds) {
  return op != nullptr && std::find(kinds.begin(), kinds.end(), op->kind) != kinds.end();
}

/// Which op of a block, which must outlive this unchanged, makes each value.
class Producers {
 public:
  explicit Producers(const mil::Block& block) {
    mil::for_each_op(block, [&](const mil::Op& op) {
      for (const mil::ValuePtr& result : op.results) ops_[result.get()] = &op;
    });
  }

  /// Null for a parameter or a constant.
  const mil::Op* operator()(const mil::ValuePtr& value) const {
    const auto found = ops_.find(value.get());
    return found == ops_.end() ? nullptr : found->second;
  }

 private:
  std::unordered_map<const mil::Value*, const mil::Op*> ops_;
};

/// The operand of a binary op that is multiplied by, or added to, a constant, and that constant.
struct WithConstant {
  explicit WithConstant(const mil::Op& op)
      : operand(op.input(op.known("x") != nullptr ? "y" : "x")),
        constant(op.known("x") != nullptr ? op.known("x") : op.known("y")) {}

  mil::ValuePtr operand;
  const mil::Constant* constant;  ///< Null if neither is one.
};

}  // namespace aneext::backends::emulator
