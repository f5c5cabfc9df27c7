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
  Table,  ///< R66, with a `Function` as the argument `function`.
  Round,  ///< R40
};

void plan_effect(OpContext& context);

/// The flag that gives a `reduce_sum`, `reduce_mean` or `softmax` to `plan_blockwise`. It says
/// whether the chip sums each eight values of a block on their own (R71).
inline constexpr const char* kInEights = "in_eights";

void plan_blockwise(OpContext& context);

}  // namespace aneext::backends::emulator
