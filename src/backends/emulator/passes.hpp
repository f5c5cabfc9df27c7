#pragma once

#include "backends/emulator/backend.hpp"
#include "core/chip.hpp"
#include "mil/ir.hpp"

// What public reports say that each engine computes, rule by rule. It concerns fp16 tensors alone.
namespace aneext::backends::emulator {

/// Rewrites a normalised function body into what `chip` makes of it, silent faults included. The
/// result needs the kernels in kernels.hpp.
void apply_engine_numerics(mil::Block& body, Chip chip, Products products);

/// R72: rewrites each 3x3 convolution of the block as M5 computes it.
void transform_convolutions(mil::Block& block);

/// Throws `CompileError`, naming the op and the rule, where the compiler or the runtime of `chip`
/// is reported to fail on legal ops (R9, R19, R60).
void reproduce_engine_failures(const mil::Function& function, Chip chip);

}  // namespace aneext::backends::emulator
