#pragma once

#include <functional>
#include <string>
#include <vector>

#include "backends/backend.hpp"
#include "mil/model_files.hpp"

namespace aneext::backends::ane {

/// One way to put a program to Apple's compiler.
struct Spelling {
  std::string description;
  /// "model.mil" first. Empty if the program cannot be spelled so, or no differently than before.
  std::function<std::vector<mil::ModelFile>()> files;
  bool in_memory = false;
};

/// The forms that are reported to work, the likeliest first (R1, R5). They refer to `function`, and
/// the first always has files.
std::vector<Spelling> spellings_of(const mil::Function& function);

/// The user's text with the weight files that `module`, parsed from it, names.
Spelling verbatim_spelling(const ModelText& model, const mil::Module& module);

}  // namespace aneext::backends::ane
