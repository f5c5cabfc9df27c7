#pragma once

#include <map>
#include <string>

#include "mil/ir.hpp"
#include "mil/model_files.hpp"

namespace aneext::mil {

struct StoredModel {
  Module module;
  Bytes text;                            ///< What `module` was parsed from.
  std::map<std::string, Bytes> weights;  ///< As `WeightFiles::files`.
};

/// Reads a `.mil` file, or a folder with `model.mil` and, if it was saved by us, a manifest.
/// `weights` is as for `WeightFiles`. Throws `CompileError`, with advice for other kinds of model.
StoredModel load(const std::string& path, const std::map<std::string, Bytes>& weights = {});

/// `function` as plain MIL and weights, and a versioned manifest of its names and parameters.
std::vector<ModelFile> to_saved_files(const Function& function);

/// The inverse of `to_saved_files`, from each file's content by its path.
Module from_saved_files(const std::map<std::string, Bytes>& files);

/// Writes `to_saved_files` into `folder`. It replaces a saved program, but no one else's files,
/// and only by a program that loads. A kill at any moment leaves the one or the other.
void save(const Function& function, const std::string& folder);

}  // namespace aneext::mil
