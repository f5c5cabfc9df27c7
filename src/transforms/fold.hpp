#pragma once

#include <cstdint>
#include <vector>

#include "transforms/constant_pool.hpp"

namespace aneext::transforms {

/// Computes ops whose results are known before any run, within a bound on the memory that adds.
class Folder {
 public:
  explicit Folder(ConstantPool& pool) : pool_(pool) {}

  /// The results of a typed op, or none if it has to run. Throws `CompileError` for a bad value.
  std::vector<mil::ConstantPtr> fold(const mil::Op& op);

 private:
  bool can_afford(const mil::Op& op);
  std::vector<mil::ConstantPtr> evaluate_in_fp32(mil::Op op);

  ConstantPool& pool_;
  std::int64_t elements_added_ = 0;
};

}  // namespace aneext::transforms
