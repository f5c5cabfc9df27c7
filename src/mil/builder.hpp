#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "mil/ir.hpp"

namespace aneext::mil {

// Constant operands. Integers are int32, as MIL's ops take them.
ValuePtr int_value(std::int64_t value);
ValuePtr ints_value(const std::vector<std::int64_t>& values);
ValuePtr bool_value(bool value);
ValuePtr bools_value(const std::vector<bool>& values);
ValuePtr text_value(std::string text);
ConstantPtr string_tensor(std::vector<std::string> texts);
ValuePtr scalar_value(DType dtype, double value);

/// `op` with its defaults filled in and with new results of the inferred types, which take their
/// names from any that it has. Throws `CompileError`, naming the op and its origin.
Op with_results(Op op);

/// Collects ops, filling in their defaults and inferring their result types:
///
///     builder.add("softmax", {{"x", x}, {"axis", int_value(-1)}})
///
/// An ill-typed op throws `CompileError`, naming the op and its origin, and is not added.
class Builder {
 public:
  /// The origin of the ops added from now on that have none of their own.
  void set_origin(Origin origin) { origin_ = std::move(origin); }

  /// Adds an op and returns its first result, or null if it has none.
  ValuePtr add(std::string kind, std::vector<Argument> args);

  /// Adds `with_results(op)`. The reference holds until the next op is added.
  const Op& add(Op op);

  /// Adds a well-formed op as it is, results included.
  void keep(Op op) { ops_.push_back(std::move(op)); }

  std::vector<Op> take() { return std::exchange(ops_, {}); }

 private:
  std::vector<Op> ops_;
  Origin origin_;
};

}  // namespace aneext::mil
