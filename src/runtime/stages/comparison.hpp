#pragma once

#include <map>
#include <string>
#include <vector>

#include "runtime/stages/walk.hpp"

// Whether a run in stages, some of them on the engine, gave what fp32 gives.
namespace aneext::runtime {

struct StagedRecord {
  /// What each stage was given, and what it gave, by name.
  std::multimap<std::string, mil::ConstantPtr> inputs = {};
  std::multimap<std::string, mil::ConstantPtr> outputs = {};
  /// The outputs of the whole, and then any of its states.
  compiler::Constants results = {};
};

struct Comparison {
  std::vector<double> errors = {};  ///< Of each result; infinite where the shapes differ.
  std::string stray = {};           ///< What is off by too much; empty if nothing is.
};

/// A near tie may fall either way, so fp32 goes on from the integers and bools that the run gave,
/// once it has judged them.
Comparison compare_with_fp32(compiler::Sample whole, const StagedRecord& record,
                             const backends::LoadOptions& options);

}  // namespace aneext::runtime
