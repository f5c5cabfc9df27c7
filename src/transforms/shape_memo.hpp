#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <unordered_map>

#include "mil/ir.hpp"

namespace aneext::transforms {

/// The layers of a model repeat the same arithmetic on the same sizes. This lets one specialisation
/// check and fold each such op once.
class ShapeMemo {
 public:
  static bool is_small(const mil::Constant& constant);

  /// Where the result of `op` is kept, which holds null until the caller has folded it. Null unless
  /// the op makes integers of small constants or of a shape. `look_up` gives each operand's present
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

 private:
  bool begin(const mil::Op& op);
  bool add_operand(const mil::Value& value, bool with_elements);
  void add_type(const mil::Type& type);
  void add_text(std::string_view text);
  void add_size(std::size_t size);

  std::string key_;
  std::unordered_map<std::string, mil::ValuePtr> results_;
};

}  // namespace aneext::transforms
