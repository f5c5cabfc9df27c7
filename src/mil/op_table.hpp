#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "mil/ir.hpp"
#include "mil/range.hpp"

// The one table of ops. A row covers an op in every opset, with the union of its parameters.
namespace aneext::mil {

/// What an argument holds. A `Number` is a float or an integer; a `Tensor` can be bool too.
enum class Domain : std::uint8_t { Float, Integer, Number, Bool, Tensor, Text, State, List, Any };

/// What an argument is for.
enum class Role : std::uint8_t {
  Data,         ///< Elements that the op computes with: activations and weights.
  Coefficient,  ///< A number in the op's formula, such as an epsilon.
  Condition,    ///< Bools that choose among the elements of the data.
  Mask,         ///< Hides scores from a softmax: false, or a very low number to add.
  Index,        ///< Positions in the data.
  Size,         ///< Its values can decide the shape of a result.
  Option,       ///< Selects what the op does.
};

/// What passes may assume of an op. Traits combine with `|`.
enum class Trait : std::uint16_t {
  None = 0,
  /// Each element of the result depends on the data at its own place, after broadcasting.
  Elementwise = 1 << 0,
  /// Each element of the result is one of the data's, perhaps converted, from a fixed place.
  MovesData = 1 << 1,
  /// The result is `x`, in the same order, in another shape.
  Reshapes = 1 << 2,
  /// It reduces the axes that `axes` or `axis` names.
  Reduces = 1 << 3,
  /// It sums products of two of its operands.
  Contracts = 1 << 4,
  /// Its axes mean batch, channels and space, so they cannot be permuted.
  Spatial = 1 << 5,
  /// It reads or writes at the places that `indices` gives.
  Indexed = 1 << 6,
  /// It can give NaN for operands that hold none.
  MakesNan = 1 << 7,
  /// No result is larger in magnitude than the largest element of the data.
  WithinData = 1 << 9,
  Random = 1 << 10,
  ReadsState = 1 << 11,
  WritesState = 1 << 12,
  /// The values of all its operands can decide the shape of a result.
  ValuesDecideShape = 1 << 13,
  /// Its kernel compares a declared shape with the true one, where only a run knows that.
  ChecksShape = 1 << 14,
  /// It has two blocks.
  ControlFlow = 1 << 15,
};

constexpr Trait operator|(Trait a, Trait b) {
  return static_cast<Trait>(static_cast<unsigned>(a) | static_cast<unsigned>(b));
}

/// A float in the precision of the op's `x`.
struct LikeX {
  double value;
};

/// The value of an omitted argument: none, a scalar (bool, int32, fp32 or string), or a function of
/// the op's other arguments.
using Default = std::variant<std::monostate, bool, int, float, std::string_view, LikeX,
                             ValuePtr (*)(const Op&)>;

struct Parameter {
  std::string_view name;
  Role role;
  bool required = true;
  bool variadic = false;
  Default default_value = {};
  Domain domain = Domain::Any;
  bool single = false;  ///< It has exactly one element.
};

class Emitter;

struct OpSchema {
  std::string_view name;
  Trait traits;
  RangeTransfer range;
  std::vector<Parameter> parameters;  ///< In the order in which `Graph` takes them by position.
  /// The result types of an op whose defaults are filled in. A dimension that depends on a free
  /// one, or on an argument that is not known yet, is `kFreeDim`.
  std::vector<Type> (*infer)(const Op&) = nullptr;
  /// Set for a composite op, which MIL does not have: emits it as MIL's ops.
  ValuePtr (*expand)(Emitter&, const Op&) = nullptr;
};

/// Every op but `const`, sorted by name.
std::span<const OpSchema> op_table();

/// Null for an unknown op.
const OpSchema* find_op(std::string_view name);

/// Whether `op` has any of `traits`. An op that is not in the table has none.
bool has_trait(const Op& op, Trait traits);

/// Throws `CompileError` for an unknown op or argument.
const Parameter& parameter_of(const Op& op, std::string_view argument);

/// The operands of `op` that have `role`, in the order of its arguments.
Values operands_in_role(const Op& op, Role role);

/// Adds every omitted argument that has a default. Throws `CompileError` for an unknown op or
/// argument, or a missing one.
void fill_defaults(Op& op);

/// Whether `op` is in the table, and `fill_defaults` would add nothing to it.
bool has_defaults(const Op& op);

/// Checks the arguments of an op whose defaults are filled in, and gives its result types; it
/// ignores `op.results`. Throws `CompileError` with the cause alone: callers add the place.
/// Kernels rely on these checks for the consistency of static shapes and constant arguments.
std::vector<Type> infer_types(const Op& op);

}  // namespace aneext::mil
