#pragma once

#include <functional>
#include <limits>
#include <span>
#include <string>

#include "compiler/precision/trial.hpp"
#include "compiler/precision/watches.hpp"

// How near the ends of fp16 the values of a compilation are on one input, found in fp32.
namespace aneext::compiler {

/// The magnitude at which a result of `op` becomes infinite (R28, R29).
double limit_of(const Op& op);

/// How many times the risk's value fits below its limit, given the peaks of it and its operands.
double room_of(const Op& op, const Risk& risk,
               const std::function<double(const ValuePtr&)>& peak_of);

struct Survey {
  double room = std::numeric_limits<double>::infinity();  ///< The least of any unseen risk.
  bool overflows = false;
  /// The first value that is past an end of fp16, or else near one: a clause that names it and its
  /// range. Empty if there is none.
  std::string cause = {};
};

/// `risks` are of the compilation of `function`, with its own calibration, for `chip`.
Survey survey(const mil::Function& function, Chip chip, std::span<const Risk> risks,
              const Constants& arguments, const backends::LoadOptions& options);

/// For messages.
double two_digits(double number);

}  // namespace aneext::compiler
