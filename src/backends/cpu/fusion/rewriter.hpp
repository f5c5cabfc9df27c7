#pragma once

#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "mil/ir.hpp"

namespace aneext::backends::cpu {

/// One pass over a block. A rule sees each op in turn, looks back at those before it, and may turn
/// it into another op with the same results. Ops that nothing reads any more are then dropped.
class Rewriter {
 public:
  /// Returns whether it changed the op.
  using Rule = bool (*)(Rewriter&, mil::Op&);

  static void apply(mil::Block& block, Rule rule);

  /// The op of this block that makes `value`, if it is of that kind; an empty kind matches any.
  const mil::Op* producer(const mil::ValuePtr& value, std::string_view kind = {}) const;

  /// As `producer`, but only if `value` is read just once, so that fusing the op removes it.
  const mil::Op* sole_producer(const mil::ValuePtr& value, std::string_view kind = {}) const;

  /// The origin of inserted ops, which starts as that of the current one.
  void set_origin(const mil::Origin& origin) { origin_ = origin; }

  /// Adds an op before the current one, and returns its result.
  mil::ValuePtr insert(std::string kind, std::vector<mil::Argument> args, mil::Type type);
  mil::ValuePtr reshape(const mil::ValuePtr& value, const Shape& shape);

  /// Takes out the op that makes `value`, for the current op to contain.
  mil::Op extract(const mil::ValuePtr& value);

 private:
  void keep(mil::Op op);

  std::deque<mil::Op> ops_;
  std::unordered_map<const mil::Value*, mil::Op*> producers_;
  std::unordered_map<const mil::Value*, int> reads_;
  mil::Origin origin_;
};

/// Makes `op` another kind of op, and returns true.
bool become(mil::Op& op, std::string_view kind, std::vector<mil::Argument> args);

/// The number in a constant of one element.
std::optional<double> scalar_of(const mil::ValuePtr& value);

/// The operands of a commutative op, in both orders.
std::vector<std::pair<mil::ValuePtr, mil::ValuePtr>> operand_orders(const mil::Op& op);

bool has_float_result(const mil::Op& op);

// The rules.
bool recognize_activation(Rewriter& graph, mil::Op& op);
bool recognize_norm(Rewriter& graph, mil::Op& op);
bool recognize_attention(Rewriter& graph, mil::Op& op);
bool fuse_epilogue(Rewriter& graph, mil::Op& op);
bool chain_elementwise(Rewriter& graph, mil::Op& op);

}  // namespace aneext::backends::cpu
