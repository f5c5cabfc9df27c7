#pragma once

#include <cstdint>

#include "backends/backend.hpp"

namespace aneext::backends::emulator {

enum class Products : std::uint8_t {
  Exact,  ///< In the engine's fixed point (R64).
  Quick,  ///< In fp32: several times as fast, and blind to what small operands lose.
};

/// Computes on the CPU what recordings and public reports say that the engine of `chip` does,
/// faults included: nothing is fused, and every fp16 result is rounded to fp16. Ports are as the
/// CPU's.
const Backend& backend(Chip chip, Products products = Products::Exact);

}  // namespace aneext::backends::emulator
