#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "compiler/compilation.hpp"

// What `aneext.check` tells of a compilation.
namespace aneext::compiler {

/// All that was decided about one op of the model.
struct Finding {
  SourceOp op;
  std::size_t segment = 0;
  std::vector<Note> notes = {};  ///< At least one; the first decides the verdict.
};

struct SegmentReport {
  Device device = Device::Cpu;
  std::string reason = {};
  std::int64_t multiply_adds = 0;
  // These are for engine segments.
  double estimated_seconds = 0;
  std::string mil = {};
  std::vector<Note> warnings = {};
};

/// One for each op of the source function; none if it computes nothing.
std::vector<Finding> list_findings(const Compilation& compilation);

std::vector<SegmentReport> describe_segments(const Compilation& compilation);

}  // namespace aneext::compiler
