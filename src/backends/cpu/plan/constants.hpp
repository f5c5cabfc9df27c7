#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "backends/backend.hpp"
#include "mil/ir.hpp"

namespace aneext::backends::cpu {

/// Made by fusion: `x`, in fp32, with each slice along axis 0 multiplied by an element of `scale`.
inline constexpr std::string_view kScaledWeight = "constexpr_scaled_weight";

/// The values of one program that are known at load, and what kernels derive from them.
class Constants {
 public:
  using Make = std::function<std::shared_ptr<const void>()>;

  explicit Constants(std::shared_ptr<WeightCache> cache) : cache_(std::move(cache)) {}

  /// Takes note of a `constexpr_*` op on known values, which must outlive this. False for any
  /// other.
  bool defer(const mil::Op& op);

  // As `OpContext` describes them.
  bool is_constant(const mil::ValuePtr& value) const;
  const mil::Op* compressed(const mil::ValuePtr& value) const;
  mil::ConstantPtr constant(const mil::ValuePtr& value) const;
  std::shared_ptr<const void> cached(const std::vector<mil::ValuePtr>& operands,
                                     std::string_view tag, const Make& make) const;

 private:
  void identify(const mil::ValuePtr& value, std::string& key,
                std::vector<mil::ConstantPtr>& sources) const;

  std::shared_ptr<WeightCache> cache_;
  std::unordered_map<const mil::Value*, const mil::Op*> deferred_;
  std::unordered_map<const mil::Value*, int> nesting_;
};

}  // namespace aneext::backends::cpu
