#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "mil/model_files.hpp"

// What a saved program keeps beside its MIL: the user's names for the ports, which need not be
// identifiers, and for their dimensions, the parameters' values, and the calibration. It is a MIL
// attribute list:
//
//     [format_version = int32(1), inputs = tensor<string, [2]>(["x", "layer 1/w"]),
//      outputs = tensor<string, [1]>(["y"]), parameter_1 = tensor<fp16, [8, 8]>(BLOBFILE(...))]
namespace aneext::mil {

class WeightFiles;

inline constexpr const char* kManifestFile = "aneext.manifest";

/// The parameters' weight file, if any, and then the manifest.
std::vector<ModelFile> manifest_files(const Function& function);

/// Stands in the manifest's place while a save replaces the other files.
ModelFile unfinished_manifest();

class Manifest {
 public:
  /// Throws `CompileError` for a later format version, or an unfinished save.
  Manifest(std::string_view text, const std::string& file, WeightFiles& weights);

  /// `module` with its names and parameters. Throws `CompileError` if they do not belong together.
  Module apply(Module module) const;

 private:
  ConstantPtr find(std::string_view name) const;
  const std::vector<std::string>& names(std::string_view key, std::size_t count) const;

  std::string file_;
  std::vector<Attribute> entries_;
};

}  // namespace aneext::mil
