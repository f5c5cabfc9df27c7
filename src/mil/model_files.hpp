#pragma once

#include <string>
#include <vector>

#include "mil/ir.hpp"

namespace aneext::mil {

inline constexpr const char* kModelText = "model.mil";

/// One file of a model's folder. Its content is the pieces in order, so weights are never copied.
struct ModelFile {
  std::string path;  ///< Relative to the folder: "model.mil", "weights/weight.bin".
  std::vector<Bytes> pieces;
};

/// `module` as Apple's compiler would store it, "model.mil" first: every constant operand defined
/// by a `const` op, every op named, and the large tensors in one weight file. Equal programs give
/// equal bytes.
std::vector<ModelFile> to_files(Module module);

/// Writes `file` under `folder`, creating folders, by way of an atomic rename. Throws `Error`.
void write_file(const std::string& folder, const ModelFile& file);

}  // namespace aneext::mil
