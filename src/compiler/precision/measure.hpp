#pragma once

#include <string_view>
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

/// Whether an op of that kind was measured.
bool has_range_of(const mil::MeasuredRanges& ranges, std::string_view kind);

struct KnownRanges {
  ValueMagnitudes values = {};
  bool uses_all = false;  ///< False if some were measured on a body that other passes made.
};

/// What `ranges`, which may be of another specialisation, say of the values of `body`.
KnownRanges look_up_ranges(const mil::Function& function, const mil::Block& body,
                           const mil::MeasuredRanges& ranges);

/// The values that can differ from one run to the next.
ValueSet find_varying(const mil::Block& body);

/// What is added up for a softmax or an `exp`. It must hold true values there, and the very low
/// ones are masks, so it has no range that a scale could serve.
ValueSet find_exponents(const mil::Block& body);

/// The peak is 0 if it has no data, or only zeros, infinities and masks.
mil::Magnitudes magnitudes_of(const mil::Constant& constant);

/// A number at or below this stands for -inf.
inline constexpr double kLowestNumber = -1e30;

}  // namespace aneext::compiler
