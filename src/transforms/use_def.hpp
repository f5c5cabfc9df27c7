#pragma once

#include <cstddef>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

#include "core/pointer_map.hpp"
#include "mil/ir.hpp"

namespace aneext::transforms {

using mil::Op;
using mil::ValuePtr;
using mil::Values;
using ValueSet = std::unordered_set<const mil::Value*>;

/// Which op defines each value, and how often the value is read.
class UseDef {
 public:
  /// Covers the blocks inside `block` too. Its ops must stay where they are.
  explicit UseDef(const mil::Block& block);

  /// The op that defines `value`, if it is of that kind; an empty kind matches any. Null for a
  /// parameter or a constant.
  const Op* producer(const ValuePtr& value, std::string_view kind = {}) const;
  /// The same, but only if `value` is read once, so that absorbing the op removes it.
  const Op* sole_producer(const ValuePtr& value, std::string_view kind = {}) const;

  // These look through casts between float types, which exporters scatter over a pattern.
  ValuePtr uncast(ValuePtr value) const;
  const Op* source(const ValuePtr& value, std::string_view kind = {}) const;
  const Op* sole_source(const ValuePtr& value, std::string_view kind = {}) const;
  bool same(const ValuePtr& a, const ValuePtr& b) const { return uncast(a) == uncast(b); }

 protected:
  struct Entry {
    const Op* producer = nullptr;
    std::size_t uses = 0;
  };

  UseDef() = default;
  void count_uses(const mil::Block& block);

  PointerMap<mil::Value, Entry> values_;
};

}  // namespace aneext::transforms
