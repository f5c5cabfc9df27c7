#pragma once

#include "backends/backend.hpp"
#include "compiler/precision/repair.hpp"

// Padding changes the answers of a model that has no mask for it. These compare a padded and an
// unpadded run on the CPU, and throw `InputError` if an output or a state differs.
namespace aneext::runtime {

/// On made-up inputs of a few sizes below each bucket.
void check_padding(const mil::Function& function, const backends::LoadOptions& options);

/// On the inputs of a call.
void check_padding(const mil::Function& function, const compiler::NamedInputs& inputs,
                   const backends::LoadOptions& options);

}  // namespace aneext::runtime
