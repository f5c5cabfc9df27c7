#pragma once

#include <cstdint>
#include <string_view>

#include "compiler/ir.hpp"

// What becomes of an op's result when its operands are multiplied by a positive number c.
namespace aneext::compiler {

enum class Law : std::uint8_t {
  None,       ///< Nothing simple, so it needs true values.
  Power,      ///< f(c x, c y) = c^degree f(x, y). Sums have degree 1, and comparisons 0.
  Product,    ///< f(c x, d y) = c d^degree f(x, y). A quotient has degree -1.
  Logarithm,  ///< f(c x) = f(x) + log c.
  Saturates,  ///< It needs true values, but is constant far from zero.
  Norm,       ///< f(c x) = f(x), if its epsilon grows by c^2.
};

struct Homogeneity {
  Law law = Law::None;
  double degree = 0;
};

Homogeneity homogeneity_of(const Op& op);

/// Under any law but `Product`: the power of c by which an argument grows. 0 if it stays as it is.
int degree_of_argument(const Op& op, std::string_view argument);

/// How many terms each element of the result sums; 1 for an op that sums none, or averages them.
double terms_summed(const Op& op);

/// The operand of which the smallest elements matter as much as the largest, or null.
ValuePtr steep_operand(const Op& op);

/// Whether it raises e, or 2, to its operand.
bool takes_exponent(const Op& op);

bool is_float_tensor(const ValuePtr& value);

}  // namespace aneext::compiler
