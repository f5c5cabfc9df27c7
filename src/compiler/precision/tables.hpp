#pragma once

#include <array>
#include <functional>
#include <span>
#include <vector>

#include "compiler/precision/repair.hpp"

// The engine's own `gelu` and `silu` are one op each, where the accurate forms are eight and four.
// They are off by about 0.003 whatever the size of a result (R33, R38), so the samples decide.
namespace aneext::compiler {

/// What `mil::Calibration::least_tabled` can be, from the boldest on.
inline constexpr std::array kTableSteps = {0x1p-8, 0x1p-3, 0x1p-1};

/// The error of the outputs in each trial, under a calibration.
using TrialErrors = std::function<std::vector<double>(const mil::Calibration&)>;

/// The first step, from that of `calibration` on, at which the tables shorten the estimate by
/// enough for the error that they add. 0 if there is none.
double choose_tables(mil::Calibration calibration, std::span<const Sample> samples, Chip chip,
                     const TrialErrors& errors);

}  // namespace aneext::compiler
