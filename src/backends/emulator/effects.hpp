#pragma once

#include <cstdint>

namespace aneext::backends::cpu {

/// The op, `engine_effect(x, effect)`, that maps each element as an engine does.
inline constexpr const char* kEngineEffect = "engine_effect";

enum class Effect : std::uint8_t {
  // On an operand.
  NanToInfinity,    ///< R31
  PositiveZero,     ///< R31: 1 / -0 is +inf.
  FlushSubnormals,  ///< R32
  FixedPointRange,  ///< R41, R43: infinite above 4,094.

  // On an exact result. Each also turns NaN into 0 (R31).
  NanToZero,
  DotProductRange,  ///< R29
  FiniteLog,        ///< R31
  LogSumExpRange,   ///< R36
  SoftplusRange,    ///< R37

  // In place of an op.
  Sigmoid,  ///< R33, as are the next two.
  Tanh,
  Gelu,
  Silu,   ///< R38
  Round,  ///< R40
};

}  // namespace aneext::backends::cpu
