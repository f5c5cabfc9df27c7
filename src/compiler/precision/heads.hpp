#pragma once

#include <cstddef>
#include <vector>

#include "compiler/precision/trial.hpp"

// Outputs that are near zero on some inputs without any fault: a score whose terms cancel by
// chance, and the probability of what is not there.
namespace aneext::compiler {

/// The magnitude against which an error of that output is measured, if the output is smaller. 0 for
/// most outputs. `largest` is its peak in fp32.
double usual_size(const mil::Function& function, std::size_t output, double largest,
                  const Constants& arguments);

/// For each output, whether a tiny peak is a sign that digits were lost.
std::vector<bool> find_outputs_of_telling_size(const mil::Function& function);

/// Whether every output is many floats that no last op flattens, so that an error before shows.
bool outputs_show_errors(const mil::Function& function);

}  // namespace aneext::compiler
