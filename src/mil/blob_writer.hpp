#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "mil/model_files.hpp"

namespace aneext::mil {

/// Lays constants out in weight files, without copying their data.
class BlobWriter {
 public:
  /// The files are "weights/<stem>.bin", or "weights/<stem><n>.bin" with one weight each.
  BlobWriter(std::string stem, WeightForm form) : stem_(std::move(stem)), form_(form) {}

  /// `value` with the place where it is stored, or with none if it is better written inline.
  ConstantPtr store(const ConstantPtr& value);

  std::vector<ModelFile> take_files() { return std::move(files_); }

 private:
  BlobRef append(const Constant& value, std::uint32_t code);

  std::string stem_;
  WeightForm form_;
  std::vector<ModelFile> files_;
  std::uint32_t records_ = 0;  // in the last file
  std::uint64_t size_ = 0;     // of the last file
  std::unordered_map<ConstantPtr, ConstantPtr> stored_;
};

}  // namespace aneext::mil
