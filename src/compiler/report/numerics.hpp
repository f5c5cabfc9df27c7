#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "compiler/compilation.hpp"

namespace aneext::compiler {

/// Where the engine's values first diverge from those of fp32.
struct Divergence {
  std::size_t op = kNoSource;  ///< An index into the source function's ops, if it is one of them.
  bool overflows = false;
  Note note = {};
};

struct Numerics {
  std::optional<Divergence> first = {};
  std::vector<double> output_errors = {};  ///< The relative L2 error of each output.
};

/// Runs the function op by op, both in fp32 and as the chip computes, on `arguments`: one for each
/// of its parameters. Then compares the segments, run whole, with the function as it was written.
/// An op or an output strays if its relative L2 error is above `tolerance`.
Numerics trace_numerics(Compilation& compilation, const std::vector<mil::ConstantPtr>& arguments,
                        double tolerance);

/// Every op at which the error passes `tolerance`, if those found before it were exact.
std::vector<Divergence> find_strays(Compilation& compilation,
                                    const std::vector<mil::ConstantPtr>& arguments,
                                    double tolerance);

/// As `trace_numerics`, for a normalised function that runs on `chip` as it is written.
Numerics trace_verbatim(const mil::Function& function, Chip chip,
                        const std::vector<mil::ConstantPtr>& arguments, double tolerance);

}  // namespace aneext::compiler
