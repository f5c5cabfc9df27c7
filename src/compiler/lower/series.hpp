#pragma once

#include <initializer_list>

#include "compiler/lower/lowering.hpp"

namespace aneext::compiler {

/// The coefficients start with the highest power.
inline ValuePtr polynomial(Lowering& engine, const ValuePtr& x,
                           std::initializer_list<double> coefficients) {
  ValuePtr sum;
  for (const double coefficient : coefficients) {
    sum =
        sum ? engine.apply("add", engine.mul(sum, x), coefficient) : engine.scalar(x, coefficient);
  }
  return sum;
}

/// `x` times a polynomial in its square.
inline ValuePtr odd_polynomial(Lowering& engine, const ValuePtr& x,
                               std::initializer_list<double> coefficients) {
  return engine.mul(x, polynomial(engine, engine.mul(x, x), coefficients));
}

}  // namespace aneext::compiler
