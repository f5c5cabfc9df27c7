#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "transforms/lazy_constants.hpp"

namespace aneext::backends::cpu {

/// Made by fusion: `x`, in fp32, with each slice along axis 0 multiplied by an element of `scale`.
inline constexpr std::string_view kScaledWeight = "constexpr_scaled_weight";

/// The values of one program that are known at load, and what kernels derive from them.
class Constants {
 public:
  using Make = transforms::ConstantPool::Make;

  explicit Constants(transforms::ConstantPool& pool) : pool_(pool), lazy_(pool) {}

  /// Takes note of a `constexpr_*` op on known values, which must outlive this. False for any
  /// other.
  bool defer(const mil::Op& op);

  // As `OpContext` describes them.
  bool is_constant(const mil::ValuePtr& value) const { return lazy_.contains(value); }
  const mil::Op* compressed(const mil::ValuePtr& value) const;
  mil::ConstantPtr constant(const mil::ValuePtr& value) const;
  std::shared_ptr<const void> cached(const std::vector<mil::ValuePtr>& operands,
                                     std::string_view tag, const Make& make) const;

 private:
  void release_pages(const mil::ValuePtr& value) const;

  transforms::ConstantPool& pool_;
  transforms::LazyConstants lazy_;
};

}  // namespace aneext::backends::cpu
