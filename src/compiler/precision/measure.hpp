#pragma once

#include <unordered_map>
#include <vector>

#include "compiler/ir.hpp"
#include "mil/calibration.hpp"

// The ranges of the values of a body that `prepare_to_measure` made of `function`.
namespace aneext::compiler {

using ValueMagnitudes = std::unordered_map<const mil::Value*, mil::Magnitudes>;

/// Runs `body` once in fp32 on `arguments`, one for each parameter. A value that is all zeros, a
/// weight or a mask gets no range.
mil::MeasuredRanges measure_ranges(const mil::Function& function, const mil::Block& body,
                                   std::vector<mil::ConstantPtr> arguments);

/// What `ranges`, which may be of another specialisation, say of the values of `body`.
ValueMagnitudes look_up_ranges(const mil::Function& function, const mil::Block& body,
                               const mil::MeasuredRanges& ranges);

/// The peak is 0 if it has no data, or only zeros, infinities and masks.
mil::Magnitudes magnitudes_of(const mil::Constant& constant);

/// A number at or below this stands for -inf.
inline constexpr double kLowestNumber = -1e30;

}  // namespace aneext::compiler
