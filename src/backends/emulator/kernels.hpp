#pragma once

#include <cstdint>

#include "backends/cpu/kernel.hpp"

// The kernels that the emulator adds to the CPU's.
namespace aneext::backends::emulator {

using cpu::Frame;
using cpu::OpContext;
using cpu::Slot;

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

void plan_effect(OpContext& context);

/// Follows the kernel of a `conv`, `linear` or `matmul`. R29: on M1 a running sum that reaches
/// 32,768 stays infinite, even if later terms would cancel it.
void saturate_partial_sums(OpContext& context);

}  // namespace aneext::backends::emulator
