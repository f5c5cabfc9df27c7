#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "compiler/precision/trial.hpp"
#include "core/half.hpp"

// Whether the engine's results are near enough to those of fp32.
namespace aneext::compiler {

/// The relative L2 error that no output may pass.
inline constexpr double kLargestError = 0.05;

/// The error from which something is done about it.
double tolerance_for(const mil::Function& function);

/// How many runs of the emulation take a few tens of milliseconds.
double affordable_runs(const mil::Function& function);

/// One number near zero says little about the size of such numbers. This many do.
inline constexpr std::int64_t kManyElements = 16;

/// The magnitude from which elements stand far apart from all the others, as the -1e4 or -1e9 of a
/// mask does. They must not set the scale of a comparison. Infinite if none do.
float outlier_level(std::span<const float> numbers);

struct Difference {
  double error = 0;    ///< Relative, in L2; absolute where every value should be zero.
  double size = 0;     ///< The L2 norm of the finite fp32 values.
  double largest = 0;  ///< Of those.
  bool misses_nan = false;
  bool differs_in_infinities = false;  ///< `error` overlooks those that a mask may have.

  bool overflows() const { return (std::isinf(error) && !misses_nan) || largest > kHalfMax; }
};

/// The error is that of the whole, or if it is larger, that of what lies below `outlier_level`.
Difference compare(const mil::Constant& exact, const mil::Constant& got);

struct Judgement {
  double error = 0;                       ///< The largest of any float result.
  std::optional<std::size_t> stray = {};  ///< The worst of those that are off by too much.
  double error_of_stray = 0;              ///< With no leeway for a value near zero.
  bool choices_differ = false;  ///< An integer or bool result is off, perhaps by a near tie.
};

/// Of the results of `function` on `arguments`: its outputs, and then any others, such as states.
Judgement judge(const mil::Function& function, const Constants& arguments,
                const Constants& expected, const Constants& got, double tolerance);

bool draws_random_numbers(const mil::Function& function);

}  // namespace aneext::compiler
