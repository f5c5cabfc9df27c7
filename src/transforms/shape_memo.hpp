#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <unordered_map>

#include "core/pointer_map.hpp"
#include "mil/ir.hpp"

namespace aneext::transforms {

/// The layers of a model repeat the same arithmetic on the same shapes. This lets one
/// specialisation fold each such op once, and keep one of those that wait for a free dimension.
class ShapeMemo {
 public:
  /// Where the result of `op` is kept, which holds null until `store`. Null unless the op makes
  /// integers of small constants and of shapes. `look_up` gives each operand's present
  /// `mil::Value`.
  template <class LookUp>
  mil::ValuePtr* entry(const mil::Op& op, const LookUp& look_up) {
    if (!begin(op)) return nullptr;
    const bool reads_elements = op.kind != "shape";
    for (const mil::Argument& argument : op.args) {
      add_text(argument.name);
      add_size(argument.values.size());
      for (const mil::ValuePtr& value : argument.values) {
        if (!add_operand(look_up(value), reads_elements)) return nullptr;
      }
    }
    return &results_[key_];
  }

  /// Unless it is a constant, `result` must be in scope for every later op, and its op and the
  /// operands of that must outlive this, since they go by their addresses.
  void store(mil::ValuePtr& entry, const mil::ValuePtr& result);

 private:
  bool begin(const mil::Op& op);
  bool add_operand(const mil::Value& value, bool with_elements);
  void add_type(const mil::Type& type);
  void add_text(std::string_view text);
  void add_size(std::size_t size);

  std::string key_;
  std::unordered_map<std::string, mil::ValuePtr> results_;
  PointerMap<mil::Value, bool> waiting_;  ///< The results that are no constants yet.
};

/// The operand that a typed op gives back unchanged, as exporters' arithmetic on shapes often does,
/// or null.
mil::ValuePtr unchanged_operand(const mil::Op& op);

}  // namespace aneext::transforms
