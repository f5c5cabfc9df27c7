#pragma once

#include <optional>
#include <string>
#include <vector>

#include "aneext/program.hpp"
#include "compiler/precision/repair.hpp"

// The options `samples` and `cpu_ops`, which `compile` and `check` share.
namespace aneext::runtime {

/// In the types that `function` declares. Throws `InputError` for a wrong name or value.
compiler::NamedInputs read_inputs(const mil::Function& function, const Tensors& inputs);

/// Adds to the calibration that the specialised `function` carries. Without a chip, the samples are
/// judged on two that differ. Throws `InputError`, naming the sample or the pattern.
void calibrate(mil::Function& function, const std::vector<Tensors>& samples,
               const std::vector<std::string>& cpu_ops, std::optional<Chip> chip,
               bool allow_cpu = true);

}  // namespace aneext::runtime
