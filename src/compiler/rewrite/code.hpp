#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "compiler/rewrite/emitter.hpp"
#include "compiler/rules/note.hpp"
#include "mil/walk.hpp"

namespace aneext::compiler {

using ValueSet = std::unordered_set<const mil::Value*>;

inline constexpr std::size_t kNoSource = static_cast<std::size_t>(-1);

/// An op, and the index of the op that it stands for in the code that the passes began with.
struct Node {
  Op op;
  std::size_t source = kNoSource;
};

/// A function's body on its way through the passes, with what they had to say of its sources.
struct Code {
  Values params = {};
  std::deque<Node> nodes = {};
  Values results = {};
  std::vector<std::pair<std::size_t, Note>> notes = {};
};

void remove_dead_nodes(Code& code);

/// One sweep over code, in which a pass replaces the ops that it recognises.
class Editor : public Emitter {
 public:
  /// Gives the value that replaces the first result of an op, or null to keep the op.
  using Visitor = std::function<ValuePtr(Editor&, const Op&)>;

  /// The ops that `visitor` sees already read the replacements. Drops what becomes dead.
  static void sweep(Code& code, const Visitor& visitor);

  ValuePtr emit(std::string kind, std::vector<mil::Argument> args) override;

  /// Records that the current op was rewritten, and why.
  void note(int rule, std::string message);

  /// The op that defines `value`, or null for a parameter or a constant.
  const Op* producer(const ValuePtr& value) const;
  /// The same, if it is of this kind; casts between float types are looked through.
  const Op* producer(const ValuePtr& value, std::string_view kind) const;
  ValuePtr before_casts(ValuePtr value) const;

  bool has_one_reader(const ValuePtr& value) const;

 private:
  explicit Editor(Code& code) : code_(code) {}
  void append(Node node);

  Code& code_;
  const Node* current_ = nullptr;
  std::unordered_map<const mil::Value*, const Op*> producers_;
  std::unordered_map<const mil::Value*, std::size_t> readers_;
};

/// Of a `mul` or `real_div` by a known scalar: the other operand, and what it is multiplied by.
struct Scaled {
  ValuePtr value;
  double factor;
};
std::optional<Scaled> as_scaled(const Op& op);

}  // namespace aneext::compiler
