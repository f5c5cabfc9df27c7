#pragma once

#include <memory>
#include <vector>

#include "backends/ane/driver/program.hpp"

namespace aneext::backends::ane {

/// The views must fit the program's ports.
std::unique_ptr<Binding> make_binding(std::shared_ptr<const EngineProgram> program,
                                      std::vector<View> inputs, std::vector<View> outputs);

}  // namespace aneext::backends::ane
