#pragma once

#include <array>

#include "compiler/report/estimate.hpp"

// scripts/fit_estimate.py writes this file. docs/estimate.md says who recorded the timings.
namespace aneext::compiler {

struct FittedCosts {
  Chip chip;
  Terms seconds;  ///< For one unit of each term.
};

inline constexpr auto kFittedCosts = std::to_array<FittedCosts>({
    {Chip::M1, {2.11e-04, 1.28e-13, 2.12e-13, 2.06e-11, 9.34e-11, 7.52e-11, 2.80e-11, 3.87e-10}},
    {Chip::M2, {1.06e-04, 1.08e-13, 2.03e-13, 1.60e-11, 8.30e-11, 5.22e-11, 2.34e-11, 8.15e-10}},
    {Chip::M3, {1.71e-04, 1.08e-13, 1.02e-13, 1.07e-11, 3.03e-11, 3.09e-11, 1.00e-11, 3.67e-11}},
    {Chip::M4, {6.33e-05, 1.08e-13, 2.75e-13, 2.31e-11, 6.95e-11, 6.28e-11, 3.20e-11, 1.29e-10}},
    {Chip::M5, {7.48e-05, 1.08e-13, 1.57e-13, 1.02e-11, 5.20e-11, 3.88e-11, 1.07e-11, 5.10e-11}},
});

}  // namespace aneext::compiler
