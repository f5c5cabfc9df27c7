#pragma once

#include <string>
#include <vector>

#include "aneext/program.hpp"
#include "bindings/bindings.hpp"
#include "mil/ir.hpp"

// The options `samples` and `cpu_ops`. Each of these needs the GIL, takes None for no items, and
// throws `InputError`.
namespace aneext::bindings {

/// Copies of a mapping's arrays.
Tensors tensors_from_python(py::handle inputs);

/// From a list of arrays, tuples in the order of the inputs of `function`, or mappings.
std::vector<Tensors> samples_from_python(const mil::Function& function, py::handle samples);

std::vector<std::string> cpu_ops_from_python(py::handle patterns);

}  // namespace aneext::bindings
