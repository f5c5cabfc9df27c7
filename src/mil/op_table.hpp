#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "mil/ir.hpp"

// The one table of ops. A row covers an op in every opset, with the union of its parameters.
namespace aneext::mil {

/// What an argument holds. A `Number` is a float or an integer; a `Tensor` can be bool too.
enum class Domain : std::uint8_t { Float, Integer, Number, Bool, Tensor, Text, State, List, Any };

struct Parameter {
  std::string_view name;
  bool required = true;
  bool variadic = false;
  /// Gives the value of an omitted argument, or null where leaving it out has its own meaning.
  ValuePtr (*default_value)(const Op&) = nullptr;
  Domain domain = Domain::Any;
  bool single = false;  ///< It has exactly one element.
};

struct OpSchema {
  std::string_view name;
  std::vector<Parameter> parameters;  ///< In the order in which `Graph` takes them by position.
  /// The result types of an op whose defaults are filled in. A dimension that depends on a free
  /// one, or on an argument that is not known yet, is `kFreeDim`.
  std::vector<Type> (*infer)(const Op&) = nullptr;
};

/// Every op but `const`, sorted by name.
std::span<const OpSchema> op_table();

/// Null for an unknown op.
const OpSchema* find_op(std::string_view name);

/// Adds every omitted argument that has a default. Throws `CompileError` for an unknown op or
/// argument, or a missing one.
void fill_defaults(Op& op);

/// Checks the arguments of an op whose defaults are filled in, and gives its result types; it
/// ignores `op.results`. Throws `CompileError` with the cause alone: callers add the place.
/// Kernels rely on these checks for the consistency of static shapes and constant arguments.
std::vector<Type> infer_types(const Op& op);

}  // namespace aneext::mil
