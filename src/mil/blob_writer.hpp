#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "mil/model_files.hpp"

namespace aneext::mil {

/// Lays constants out in a weight file, without copying their data.
class BlobWriter {
 public:
  /// The file is "weights/<stem>.bin". There is none if every constant is written inline.
  explicit BlobWriter(std::string stem) : stem_(std::move(stem)) {}

  /// `value` with the place where it is stored, or with none if it is better written inline.
  ConstantPtr store(const ConstantPtr& value);

  std::vector<ModelFile> take_files() { return std::move(files_); }

 private:
  BlobRef append(const Constant& value, std::uint32_t code);

  std::string stem_;
  std::vector<ModelFile> files_;
  std::uint32_t records_ = 0;
  std::uint64_t size_ = 0;
  std::unordered_map<ConstantPtr, ConstantPtr> stored_;
};

}  // namespace aneext::mil
