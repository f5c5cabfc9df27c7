#pragma once

#include <array>
#include <string_view>

#include "compiler/rules/target.hpp"
#include "mil/ir.hpp"

// The cost model of R62: a sum of terms, each an amount of work times a fitted cost.
namespace aneext::compiler {

inline constexpr auto kTermNames = std::to_array<std::string_view>(
    {"calls", "multiply_adds", "spilled_multiply_adds", "weight_bytes", "result_bytes",
     "reduced_bytes", "input_bytes", "output_bytes"});

/// A number for each of `kTermNames`.
using Terms = std::array<double, kTermNames.size()>;

/// How much of each kind of work one run is. scripts/fit_estimate.py fits the costs to these.
Terms count_terms(const mil::Block& segment, const Target& target);

/// The seconds that one call of an engine segment takes. It is no measurement: use it to rank
/// alternatives.
double estimate_seconds(const mil::Function& segment, const Target& target);

}  // namespace aneext::compiler
