#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "compiler/partition/partition.hpp"
#include "compiler/precision/rescale.hpp"

// The ops that the rules admit to the engine, and that yet stay on the CPU.
namespace aneext::compiler {

struct CpuOps {
  std::vector<std::size_t> ops;  ///< Indices into the source function's.
  std::string reason;            ///< A clause about one of them: "Apple's compiler refuses it".
  Rule rule = Rule::UnknownLimits;
};

/// For `Calibration::cpu_ops`: those whose name, kind or place, as `check` prints them, fits one of
/// the glob patterns. Throws `InputError` for a pattern that fits none.
std::map<std::string, std::string> match_cpu_ops(const mil::Function& function,
                                                 const std::vector<std::string>& patterns);

/// The requests that move those ops. One that was merged into another takes that along.
std::vector<CpuOps> resolve_cpu_ops(const mil::Function& function, const Folds& folded_into,
                                    const std::vector<Unit>& units,
                                    const std::map<std::string, std::string>& reasons);

/// Moves the units that touch a value which fp16 cannot hold, and which no scale could help: an
/// input or an output, say.
void keep_extremes_on_cpu(const mil::Block& body, const PlannedRanges& planned,
                          std::vector<Unit>& units);

}  // namespace aneext::compiler
