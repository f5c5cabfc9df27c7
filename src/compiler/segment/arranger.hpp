#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "compiler/rewrite/code.hpp"
#include "compiler/segment/view.hpp"

namespace aneext::compiler {

/// For each of some axes, in order, its place among the axes of a tensor on the engine.
using Slots = std::vector<std::size_t>;

/// `lengths` at `slots`, among ones. The rank is 4, unless there are more lengths than that.
Shape placed(const Shape& lengths, const Slots& slots);

/// The slots at which `lengths` give `shape`, if there are any.
std::optional<Slots> slots_within(const Shape& lengths, const Shape& shape);

/// The first slots for `count` axes that `accept` takes, trying the innermost first.
std::optional<Slots> find_slots(std::size_t count, const std::function<bool(const Slots&)>& accept);

/// Appends ops to code, and carries out views with as few of them as it can.
class Arranger : public Emitter {
 public:
  Arranger(Code& code, std::int64_t extent) : code_(code), extent_(extent) {}

  /// The ops that follow stand for `node`.
  void work_for(const Node& node) { node_ = &node; }

  /// A reshape or transpose of a constant gives a constant.
  ValuePtr emit(std::string kind, std::vector<mil::Argument> args) override;

  /// A tensor of `shape` with the elements of `view` in their order.
  ValuePtr realize(const View& view, const Shape& shape);

  View permuted(const View& view, const Axes& perm);

  /// Whether the engine is known to hold a tensor of `shape`.
  bool holds(const Shape& shape) const;

 private:
  struct Transposition {
    Shape from;
    Axes perm;
  };

  std::optional<Transposition> plan(const Runs& runs, const Shape& base, const Shape& shape) const;
  ValuePtr rearrange(const View& view, const Shape& shape);

  Code& code_;
  std::int64_t extent_;
  const Node* node_ = nullptr;
  // Each result, and its base, whose address is in the key and so must not be reused.
  std::unordered_map<std::string, Values> realized_;
};

}  // namespace aneext::compiler
