#pragma once

#include <map>
#include <string>
#include <string_view>

#include "mil/constant.hpp"

namespace aneext::mil {

/// A weight file's path within the model's folder.
inline std::string relative_blob_path(std::string_view path) {
  return std::string(path.substr(path.starts_with(kModelPath) ? kModelPath.size() : 0));
}

/// The weight files that a program's `BLOBFILE`s name: given as bytes, or mapped from its folder.
class WeightFiles {
 public:
  /// `given` is keyed by path as MIL spells it, with or without "@model_path/", and comes first.
  /// `folder` is what "@model_path" means; it may be empty. No path can lead out of it.
  explicit WeightFiles(std::string folder, const std::map<std::string, Bytes>& given = {});

  /// More that are given. Earlier ones come first.
  void add(const std::map<std::string, Bytes>& given);

  /// Those that were given or have been read, by their paths within the folder.
  const std::map<std::string, Bytes>& files() const { return files_; }

  /// The data of a tensor of `type`, bounds-checked and not copied. Throws `CompileError`.
  Bytes read(const BlobRef& blob, const Type& type);

 private:
  const Bytes& file(const std::string& path);

  std::string folder_;
  std::map<std::string, Bytes> files_;
};

}  // namespace aneext::mil
