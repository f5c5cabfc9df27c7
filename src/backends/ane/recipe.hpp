#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "backends/ane/driver/driver.hpp"
#include "backends/backend.hpp"
#include "mil/model_files.hpp"

namespace aneext::backends::ane {

/// A program as it is put to Apple's compiler.
struct Recipe {
  mil::Function function;
  std::string_view dialect;           ///< Part of its key in the cache.
  std::vector<mil::ModelFile> files;  ///< "model.mil" first.
  std::vector<Port> inputs = {};
  std::vector<Port> outputs = {};
  std::optional<mil::Function> feeder = {};  ///< As for `verify`.
};

// Both throw `DeviceError` for ports that the engine cannot have.

/// `function` in MIL 1.3, with one weight file (R1, R5).
Recipe recipe_for(mil::Function function);

/// The user's text, with the weight files that it names.
Recipe verbatim_recipe(const ModelText& model);

}  // namespace aneext::backends::ane
