#pragma once

#include <map>
#include <memory>
#include <string>

#include "aneext/compile.hpp"
#include "backends/backend.hpp"
#include "mil/ir.hpp"

namespace aneext::runtime {

using Files = std::map<std::string, Bytes>;

/// A model that has been read.
struct Source {
  static Source from_text(Bytes text, Files weights);
  static Source from_path(const std::string& path, const Files& weights);

  /// What `verbatim` hands to Apple's compiler: the user's own text, or else the module printed.
  backends::ModelText as_written(const mil::Function& function) const;

  std::shared_ptr<mil::Module> module;
  backends::ModelText written = {};  ///< Its text is empty if the model was not MIL.
};

/// Whether a string that may be either is MIL text, and not a path.
bool is_mil_text(const std::string& source);

/// `aneext::compile`, but for `options.weights`, which the source has taken in.
Program compile(const Source& source, const CompileOptions& options);

}  // namespace aneext::runtime
