#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "compiler/ir.hpp"
#include "compiler/layout/strided_value.hpp"

namespace aneext::compiler {

/// For each of some axes, in order, its place among the axes of a tensor on the engine.
using Positions = std::vector<std::size_t>;

/// A row of this many elements is at most half padding (R7).
inline constexpr std::int64_t kLongRow = 16;

/// The innermost `count`.
Positions consecutive_positions(std::size_t count);

/// `lengths` at `positions`, among ones. The rank is 4, unless there are more lengths than that.
Shape placed(const Shape& lengths, const Positions& positions);

/// The first positions for `count` axes that `accept` takes, trying the innermost first.
std::optional<Positions> find_positions(std::size_t count,
                                        const std::function<bool(const Positions&)>& accept);

/// Collects ops, and turns a `StridedValue` into as few reshapes and transposes as it can.
class LayoutEmitter : public mil::Emitter {
 public:
  explicit LayoutEmitter(std::int64_t extent) : extent_(extent) {}

  /// For the ops emitted from now on. It is not copied.
  void set_origin(const mil::Origin& origin) { origin_ = &origin; }
  std::vector<Op> take() { return builder_.take(); }

  /// A reshape or transpose of a constant gives a constant.
  ValuePtr emit(std::string kind, std::vector<mil::Argument> args) override;

  /// A tensor of `shape` with the elements of `view` in their order.
  ValuePtr realize(const StridedValue& view, const Shape& shape);

  StridedValue permuted(const StridedValue& view, const Axes& perm);

  /// Whether the engine is known to hold a tensor of `shape`.
  bool holds(const Shape& shape) const;

 private:
  struct Transposition {
    Shape from;
    Axes perm;
  };

  std::optional<Transposition> plan(const Runs& runs, const Shape& base, const Shape& shape) const;
  ValuePtr rearrange_in_two_steps(const StridedValue& view, const Shape& shape);
  ValuePtr rearrange(const StridedValue& view, const Shape& shape);

  mil::Builder builder_;
  std::int64_t extent_;
  const mil::Origin* origin_ = nullptr;
  // Each result, and its base, whose address is in the key and so must not be reused.
  std::unordered_map<std::string, Values> realized_;
};

}  // namespace aneext::compiler
