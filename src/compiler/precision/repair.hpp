#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "compiler/compilation.hpp"
#include "mil/calibration.hpp"

// From inputs to a calibration under which the engine gives their outputs right.
namespace aneext::compiler {

/// Inputs by name, in their declared types. States and parameters may be among them.
using NamedInputs = std::map<std::string, mil::ConstantPtr>;

/// A function of fixed shapes, and a value for each of its parameters.
struct Sample {
  mil::Function function;
  std::vector<mil::ConstantPtr> arguments;
};

/// Free dimensions come from the inputs, from `shapes`, or else from the model's default shapes.
mil::Function specialize_for(const mil::Function& function, std::map<std::string, Shape> shapes,
                             const NamedInputs& inputs);

/// Parameters and states that are not given have the values that a new request starts with.
std::vector<mil::ConstantPtr> complete_arguments(const mil::Function& function,
                                                 const NamedInputs& given);

/// Runs it in fp32. Its function must come from one that has been through `mil::name_values`.
mil::MeasuredRanges measure(const Sample& sample, Chip chip);

/// Whether the emulation gives the samples' outputs and states right under `calibration`.
bool outputs_hold(const mil::Calibration& calibration, std::span<const Sample> samples, Chip chip);

/// Why the function, under its own calibration, is not safe for inputs like the sample, as far as a
/// rehearsal shows; empty if it is.
std::string rehearse(const Sample& sample, Chip chip);

/// Emulates the samples under `calibration`, and if it `rehearses`, their variations. Raises its
/// `least_tabled` until the tables do no harm, or else clears it. If an output still strays from
/// fp32, adds to its `cpu_ops` as few as it can find that mend all outputs.
void keep_strays_on_cpu(mil::Calibration& calibration, std::span<const Sample> samples, Chip chip,
                        bool rehearses);

}  // namespace aneext::compiler
