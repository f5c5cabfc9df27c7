#pragma once

#include <cstdint>
#include <vector>

#include "core/half.hpp"

namespace aneext::backends::emulator {

enum class Function : std::uint8_t { Sigmoid, Tanh, Gelu, Silu, Exp, Exp2, Inverse, Sqrt, Rsqrt };

/// R66: a function that the engine interpolates between 33 knots, worked out for every fp16 value.
class FunctionTable {
 public:
  static const FunctionTable& of(Function function);

  /// `x` is an fp16 value.
  float operator()(float x) const { return results_[float_to_half(x)]; }

 private:
  explicit FunctionTable(float (*function)(float));

  std::vector<float> results_;
};

}  // namespace aneext::backends::emulator
