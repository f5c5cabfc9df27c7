#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "backends/cpu/kernel.hpp"
#include "backends/cpu/microkernels/elementwise.hpp"

namespace aneext::backends::cpu {

/// Elementwise maps over broadcast operands, which one thunk computes tile by tile, so that the
/// intermediate values never leave the cache.
class Expression {
 public:
  static constexpr std::size_t kMaxOperands = 48;

  struct Term {
    bool is_operand = true;
    std::size_t index = 0;
  };

  struct Instruction {
    void (*apply)(const MapTile&);
    std::size_t arity;
    Term terms[3];
  };

  static bool has_map(std::string_view name);

  /// `value`, read as if `trailing` axes of size 1 followed its own.
  Term operand(const mil::ValuePtr& value, std::size_t trailing = 0);
  Term apply(std::string_view map, const std::vector<Term>& terms);

  /// Computes `result` into the op's first result, which lies as its largest operand does.
  void emit(OpContext& context, Term result);

 private:
  struct Operand {
    mil::ValuePtr value;
    Shape shape;
  };

  AxisOrder choose_order(OpContext& context) const;

  std::vector<Operand> operands_;
  std::vector<Instruction> instructions_;
};

}  // namespace aneext::backends::cpu
