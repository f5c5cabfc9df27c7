#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "mil/constant.hpp"
#include "mil/type.hpp"

// The one IR. Values are immutable and identified by address; ops, blocks and functions are plain
// data, so a copy of a function is an independent program that shares the weights.
namespace aneext::mil {

struct Value {
  /// A hint: it may be empty, repeated or no identifier. The printer makes names legal and unique.
  std::string name;
  Type type;
  /// A constant needs no op to define it: the `const` ops of parsed text only keep its spelling.
  ConstantPtr constant = {};
};
using ValuePtr = std::shared_ptr<const Value>;
using Values = std::vector<ValuePtr>;

ValuePtr make_value(Type type, std::string name = {});
ValuePtr make_value(ConstantPtr constant, std::string name = {});

struct Argument {
  Argument(std::string parameter, ValuePtr value)
      : name(std::move(parameter)), values{std::move(value)} {}
  Argument(std::string parameter, Values list)
      : name(std::move(parameter)), values(std::move(list)) {}

  std::string name;
  Values values;  ///< One, unless the parameter is variadic.
};

struct Attribute {
  std::string name;
  ConstantPtr value;
};

inline constexpr std::size_t kNoSource = static_cast<std::size_t>(-1);

/// The place in the user's model that an op came from. Passes hand it on to the ops they make.
struct Origin {
  std::shared_ptr<const std::string> file = {};
  int line = 0;            ///< 0 where the source has no lines.
  std::string label = {};  ///< The user's name for the op or its result.
  /// The index of the op in the function that a series of passes began with, if they number them.
  std::size_t source = kNoSource;
};

struct Op;

struct Block {
  Values params;
  std::vector<Op> ops;  ///< In execution order. They may read values of enclosing blocks.
  Values results;
};

/// The operands of `constexpr_*` ops are arguments here, even where MIL spells them as attributes.
struct Op {
  std::string kind;  ///< The MIL name, such as "conv".
  std::vector<Argument> args = {};
  Values results = {};
  std::vector<Block> blocks = {};
  std::vector<Attribute> attributes = {};
  Origin origin = {};

  const Argument* find(std::string_view name) const;
  bool has(std::string_view name) const { return find(name) != nullptr; }
  void set(Argument argument);
  void erase(std::string_view name);

  ValuePtr input_or_null(std::string_view name) const { return has(name) ? input(name) : nullptr; }

  /// The argument's value if it is given and known now, or null.
  const Constant* known(std::string_view name) const;

  // These throw `CompileError` if the argument is absent or is not what they read.
  const ValuePtr& input(std::string_view name) const;
  const Values& inputs(std::string_view name) const;
  const Type& type(std::string_view name) const { return input(name)->type; }
  const Shape& shape(std::string_view name) const { return type(name).shape; }
  const Constant& constant(std::string_view name) const;
  std::int64_t integer(std::string_view name) const;
  std::vector<std::int64_t> integers(std::string_view name) const;
  double number(std::string_view name) const;
  bool flag(std::string_view name) const { return integer(name) != 0; }
  const std::string& text(std::string_view name) const;

  /// Whether it expands a compressed weight.
  bool is_constexpr() const { return kind.starts_with("constexpr_"); }

  /// For messages: `conv "proj" (model.mil:12)`.
  std::string describe() const;
};

struct Input {
  std::string name;  ///< What the user calls it: any text.
  /// Set for a parameter: a weight that is fed like an input, and starts with this value.
  ConstantPtr initial = {};
  /// Empty, or the user's name for each dimension, with "" where it has none.
  std::vector<std::string> dim_names = {};
  /// Whether a name must have one size. ONNX files often give one name to sizes that differ.
  bool strict_dims = true;
};

struct Function {
  std::string name = "main";
  std::string opset = "ios18";
  Block body = {};
  std::vector<Input> inputs = {};         ///< One for each of `body.params`, states included.
  std::vector<std::string> outputs = {};  ///< The user's name for each of `body.results`.
  std::vector<Attribute> attributes = {};
  /// The sizes to which calls are padded, by the name of a free dimension.
  std::map<std::string, std::vector<std::int64_t>> buckets = {};
  /// The CPU may round to 8 bits what it multiplies by quantised weights. Only `aneext.llm` sets
  /// this; no text or file can.
  bool may_round_activations = false;
};

struct Module {
  std::string version = "1.3";
  std::vector<Attribute> attributes = {};
  std::vector<Function> functions = {};

  /// The function of that name. For an empty name: `main`, or else the only one.
  /// Throws `InputError`, listing the functions.
  const Function& function(std::string_view name = {}) const;
};

}  // namespace aneext::mil
