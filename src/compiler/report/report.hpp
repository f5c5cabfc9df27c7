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
  double guard_seconds = 0;  ///< What the watches add. The rest leaves them out.
  std::string mil = {};
  std::vector<Note> warnings = {};
};

struct Report {
  std::vector<Finding> findings = {};  ///< One for each op; none if the model computes nothing.
  std::vector<SegmentReport> segments = {};
};

/// Of the ops of the compilation's source. Their `origin.source` indexes `written`, the body before
/// it was specialised, where it is set.
Report report_on(Compilation& compilation, const mil::Block& written);

/// Of `function` handed to Apple's compiler untouched, as one segment. It is left normalised, with
/// no composite op.
Report report_verbatim(mil::Function& function, const Target& target);

}  // namespace aneext::compiler
