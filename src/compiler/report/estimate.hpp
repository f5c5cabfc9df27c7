#pragma once

#include "compiler/rules/target.hpp"
#include "mil/ir.hpp"

namespace aneext::compiler {

/// The seconds that one run of an engine segment takes by the cost model of R62. It is no
/// measurement: use it to rank alternatives.
double estimate_seconds(const mil::Function& segment, const Target& target);

}  // namespace aneext::compiler
