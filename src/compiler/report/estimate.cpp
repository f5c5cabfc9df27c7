#include "compiler/report/estimate.hpp"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <numeric>
#include <unordered_map>

#include "compiler/report/fitted_costs.hpp"
#include "compiler/work.hpp"

namespace aneext::compiler {
namespace {

// In the order of `kTermNames`.
enum Term : std::uint8_t {
  kCalls,
  kMultiplyAdds,
  kSpilledMultiplyAdds,
  kWeightBytes,
  kResultBytes,
  kReducedBytes,
  kInputBytes,
  kOutputBytes,
};

double total_bytes(const Values& values) {
  double bytes = 0;
  for (const ValuePtr& value : values) bytes += static_cast<double>(stored_bytes(value));
  return bytes;
}

// A product streams one factor past the other. It slows down once neither fits on the chip (R53).
double spilled_share(const Op& product, const Target& target) {
  double smallest = std::numeric_limits<double>::infinity();
  const ValuePtr bias = product.input_or_null("bias");
  for (const ValuePtr& factor : mil::operands_in_role(product, Role::Data)) {
    if (factor != bias) smallest = std::min(smallest, total_bytes({factor}));
  }
  return smallest > target.operand_bytes ? 1 - target.operand_bytes / smallest : 0;
}

// How often an op reads all of `x` to combine its elements.
int reducing_passes(const Op& op) {
  if (has_trait(op, Trait::Reduces) || op.kind.ends_with("_pool")) return 1;
  return op.kind == "softmax" || (op.kind.ends_with("_norm") && op.kind != "batch_norm") ? 2 : 0;
}

// The timings show no cost for a bias and an activation that follow a product.
class FreeOps {
 public:
  void follow(const Op& product) { left_[product.results[0].get()] = 2; }

  bool take(const Op& op) {
    Values computed = mil::operands_in_role(op, Role::Data);
    std::erase_if(computed, [](const ValuePtr& value) { return value->constant != nullptr; });
    if (!has_trait(op, Trait::Elementwise) || computed.size() != 1) return false;
    const int left = left_[computed[0].get()];
    if (left == 0) return false;
    left_[op.results[0].get()] = left - 1;
    return true;
  }

 private:
  std::unordered_map<const mil::Value*, int> left_;
};

// A chip without timings takes the costs of the last one before it.
const Terms& fitted_costs_for(Chip chip) {
  const FittedCosts* last = kFittedCosts.data();
  for (const FittedCosts& row : kFittedCosts) {
    if (row.chip <= chip) last = &row;
  }
  return last->seconds;
}

}  // namespace

Terms count_terms(const mil::Block& segment, const Target& target) {
  Terms terms{};
  terms[kCalls] = 1;
  terms[kInputBytes] = total_bytes(segment.params);
  terms[kOutputBytes] = total_bytes(segment.results);
  FreeOps free_ops;
  for (const Op& op : segment.ops) {
    if (op.kind == "const" || has_trait(op, Trait::Reshapes)) continue;
    mil::for_each_operand(op, [&](const ValuePtr& operand) {
      if (operand->constant) terms[kWeightBytes] += total_bytes({operand});
    });
    // A compressed weight is expanded as it streams, so only its stored form is traffic (R56).
    if (op.is_constexpr()) continue;
    if (const auto products = static_cast<double>(multiply_adds(op)); products > 0) {
      terms[kMultiplyAdds] += products;
      terms[kSpilledMultiplyAdds] += products * spilled_share(op, target);
      free_ops.follow(op);
    } else if (const int passes = reducing_passes(op); passes > 0) {
      terms[kReducedBytes] += passes * total_bytes(op.inputs("x"));
      // No timing shows that a norm's own scale and shift cost less than a `mul` and an `add`.
      terms[kResultBytes] += (int{op.has("gamma")} + int{op.has("beta")}) * total_bytes(op.results);
    } else if (!free_ops.take(op)) {
      terms[kResultBytes] += total_bytes(op.results);
    }
  }
  return terms;
}

double estimate_seconds(const mil::Function& segment, const Target& target) {
  const Terms terms = count_terms(segment.body, target);
  return std::inner_product(terms.begin(), terms.end(), fitted_costs_for(target.chip).begin(), 0.0);
}

}  // namespace aneext::compiler
