#pragma once

#include <unordered_map>

#include "compiler/ir.hpp"

namespace aneext::compiler {

/// Magnitudes that values provably do not exceed, whatever the inputs.
class Bounds {
 public:
  /// Learns of the results of `op`. Ops come in order.
  void visit(const Op& op);

  /// Infinite if nothing is known.
  double of(const ValuePtr& value) const;

 private:
  double of_result(const Op& op) const;

  std::unordered_map<const mil::Value*, double> bounds_;
};

}  // namespace aneext::compiler
