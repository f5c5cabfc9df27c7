#include "compiler/precision/windows.hpp"

#include <cmath>

#include "backends/registry.hpp"
#include "compiler/passes.hpp"
#include "compiler/precision/factors.hpp"
#include "compiler/precision/homogeneity.hpp"
#include "compiler/precision/lift.hpp"
#include "compiler/precision/streams.hpp"
#include "core/half.hpp"
#include "transforms/ranges.hpp"

namespace aneext::compiler {
namespace {

// Inputs may be 4 times the samples before a product overflows (R29), and 8 before the rest does.
constexpr double kHighestPeak = 0x1p13;
// Below 2^-14 numbers lose bits, and M1 reads them as 0 in a product (R32).
constexpr double kLowestNormal = 0x1p-14;
constexpr double kLowestTypical = 0x1p-9;
constexpr double kLowestTypicalWeight = 0x1p-12;
constexpr double kProductGrid = 0x1p-16;
// Attention's scores commonly reach this.
constexpr double kHighestScore = 16;

int octaves_below(double limit, double size) {
  return static_cast<int>(std::floor(std::log2(limit / size)));
}

/// Rounding errors add up as the root of their number, but lost terms can all have one sign (R64).
double lowest_sum(double terms) { return kProductGrid * std::max(512 * std::sqrt(terms), terms); }

// What is left of terms that cancel is the engine's rounding error, a share of their size.
constexpr double kRoundingShare = 0x1p-7;

/// How many times its measured peak each value may be on inputs of the samples' size. A result can
/// be small by chance: at the flat end of a function, or where terms cancel.
class Growth {
 public:
  explicit Growth(const ValueMagnitudes& ranges) : ranges_(ranges) {}

  /// For each op in turn. Gives the peak that `result` may reach.
  double visit(const Op& op, const ValuePtr& result) {
    const double peak = peak_of(result);
    const double plausible = std::max(peak, plausible_peak(op, result));
    factors_[result.get()] = plausible / peak;
    return plausible;
  }

 private:
  double plausible_peak(const Op& op, const ValuePtr& result) const {
    // Such a limit is there to keep an infinity finite, which scaling up would undo.
    if (op.kind == "clip" && scalar_of(op.input("beta")).value_or(0) > kHighestPeak)
      return kHighestPeak;
    const auto [law, degree] = homogeneity_of(op);
    if (law == Law::Product) {
      const Values sides = factors_of_product(op);
      return peak_of(result) * factor_of(sides[0]) * (degree > 0 ? factor_of(sides[1]) : 1);
    }
    const Values operands = operands_in_role(op, Role::Data);
    if (law == Law::Power && degree > 0) {
      const bool may_cancel = op.kind == "add" || op.kind == "sub" || terms_summed(op) > 1;
      double plausible = 0;
      for (const ValuePtr& operand : operands) {
        const double grown = std::pow(factor_of(operand), degree);
        if (grown > 1) {
          plausible = std::max(
              plausible,
              grown * (operands.size() == 1 || degree != 1 ? peak_of(result) : peak_of(operand)));
        }
        if (may_cancel && degree == 1)
          plausible = std::max(plausible, kRoundingShare * peak_of(operand));
      }
      return plausible;
    }
    if ((law != Law::None && law != Law::Saturates) || !has_trait(op, Trait::Elementwise)) return 0;
    transforms::Ranges proved(
        [&](const ValuePtr& value) { return value == result ? &op : nullptr; });
    for (const ValuePtr& operand : operands) {
      if (const double peak = peak_of(operand); peak > 0) proved.assume(operand, {-peak, peak});
    }
    return std::min(proved.of(result).peak(), kHighestPeak);
  }

  double peak_of(const ValuePtr& value) const {
    const auto found = ranges_.find(value.get());
    return found == ranges_.end() ? 0 : found->second.peak;
  }

  double factor_of(const ValuePtr& value) const {
    const auto found = factors_.find(value.get());
    return found == factors_.end() ? 1 : found->second;
  }

  const ValueMagnitudes& ranges_;
  std::unordered_map<const mil::Value*, double> factors_;
};

/// Lets `value`, and the product that it is a view of, lie nearer the grid (R64).
void spare_lift(const UseDef& ir, ValuePtr value, int octaves, const ValueMagnitudes& ranges,
                WindowMap& windows) {
  while (const Op* op = ir.sole_producer(value)) {
    if (const auto range = ranges.find(value.get()); range != ranges.end()) {
      int& low = windows.at(value.get()).low;
      const int normal = -octaves_below(range->second.typical, kLowestTypical);
      low = std::min(low, std::max(low - octaves, normal));
    }
    if (!is_view(*op)) return;
    value = op->input("x");
  }
}

/// A softmax needs true values and minds only their absolute error, of which a short product has
/// little. Scaling that up would cost a pass over the scores.
void keep_scores_true(const UseDef& ir, const ValuePtr& value, const ValueMagnitudes& ranges,
                      WindowMap& windows) {
  constexpr double kMaxTerms = 256;
  constexpr int kMaxSpared = 4;
  const Op* op = ir.sole_producer(value);
  if (op == nullptr) return;
  const bool passes_on = is_view(*op) || op->kind == "add" || op->kind == "select";
  if (!passes_on && (op->kind != "matmul" || terms_summed(*op) > kMaxTerms)) return;
  const bool fits = ranges.contains(value.get()) && windows.at(value.get()).high >= 0;
  if (fits) windows.at(value.get()) = {0, 0};
  for (const ValuePtr& operand : operands_in_role(*op, Role::Data)) {
    if (passes_on) {
      keep_scores_true(ir, operand, ranges, windows);
    } else if (fits) {
      // The smaller the scores, the fewer digits their factors need for the same absolute error.
      const int spared = octaves_below(kHighestScore, ranges.at(value.get()).peak);
      spare_lift(ir, operand, std::clamp(spared, 0, kMaxSpared), ranges, windows);
    }
  }
}

}  // namespace

const mil::Argument* scales_of_compressed(const Op* op) {
  if (op == nullptr || !op->is_constexpr() || op->results.size() != 1) return nullptr;
  for (const mil::Argument& argument : op->args) {
    const mil::ConstantPtr& constant = argument.values[0]->constant;
    if (!constant || !constant->has_data()) return nullptr;
  }
  for (const char* name : {"scale", "lut", "nonzero_data"}) {
    if (op->has(name) && is_float_tensor(op->input(name))) return op->find(name);
  }
  return nullptr;
}

ScaleWindows::ScaleWindows(const mil::Block& body, const ValueMagnitudes& ranges) {
  const auto range_of = [&](const ValuePtr& value) {
    const auto found = ranges.find(value.get());
    return found == ranges.end() ? mil::Magnitudes{} : found->second;
  };
  for (const auto& [value, range] : ranges) {
    windows_[value] = {-octaves_below(range.typical, kLowestTypical),
                       octaves_below(kHighestPeak, range.peak)};
  }

  const transforms::UseDef ir(body);
  ValueSet within_one;
  Growth growth(ranges);
  for (const Op& op : body.ops) {
    if (scales_of_compressed(&op) != nullptr) compressed_[op.results[0].get()] = &op;
    // Such a value is only not scaled up so far, which leaves it no worse than with no samples.
    for (const ValuePtr& value : op.results) {
      if (!windows_.contains(value.get())) continue;
      int& high = windows_.at(value.get()).high;
      high = std::min(high,
                      octaves_below(kHighestPeak, std::min(growth.visit(op, value), kHighestPeak)));
    }
    if (op.results.empty() || !windows_.contains(op.results[0].get())) continue;
    const ValuePtr& result = op.results[0];
    ScaleWindow& window = windows_.at(result.get());
    // However flat a softmax was in the samples, another input can give one key all the weight.
    const bool is_part = has_trait(op, Trait::MovesData) && op.has("x");
    if (op.kind == "softmax" || (is_part && within_one.contains(op.input("x").get()))) {
      within_one.insert(result.get());
      window.high = octaves_below(kHighestPeak, 1);
    }
    if (!has_trait(op, Trait::Contracts)) continue;
    const mil::Magnitudes range = range_of(result);
    window.low = std::max(window.low, -octaves_below(range.typical, lowest_sum(range.terms)));
    if (!weighs_by_long_softmax(ir, op)) continue;
    for (const ValuePtr& factor : factors_of_product(op)) {
      if (const double peak = range_of(factor).peak; peak > 0)
        window.high = std::min(window.high, octaves_below(kHighestPeak, peak));
    }
    // As high as leaves it room enough to need no watch.
    window.high = std::max(window.high - 3, std::min(window.low, window.high));
    window.low = std::max(window.low, window.high - 2);
  }

  // What a logarithm or a divisor needs of small numbers, the sums before it must keep too.
  std::unordered_map<const mil::Value*, double> needed;
  for (const auto& [value, range] : ranges) {
    if (range.least > 0) needed[value] = range.least;
  }
  for (auto op = body.ops.rbegin(); op != body.ops.rend(); ++op) {
    const auto [law, degree] = homogeneity_of(*op);
    if (law != Law::Power || degree != 1 || !needed.contains(op->results[0].get())) continue;
    const double least = needed.at(op->results[0].get());
    for (const ValuePtr& operand : operands_in_role(*op, Role::Data)) {
      if (ranges.contains(operand.get())) needed.emplace(operand.get(), least);
    }
  }
  // NOLINTNEXTLINE(bugprone-nondeterministic-pointer-iteration-order): each stands alone.
  for (const auto& [value, least] : needed) {
    int& low = windows_.at(value).low;
    low = std::max(low, -octaves_below(least, kLowestNormal));
  }
  for (auto& entry : windows_) entry.second.limit_to(entry.second.high);
  for (const Op& op : body.ops) {
    if (op.kind == "softmax") keep_scores_true(ir, op.input("x"), ranges, windows_);
  }
  share_scales_along_sums(body, windows_);
}

ScaleWindow ScaleWindows::of(const ValuePtr& value) {
  const auto [entry, is_new] = windows_.try_emplace(value.get());
  if (!is_new || !is_float_tensor(value)) return entry->second;
  const auto found = compressed_.find(value.get());
  const Op* const source = found == compressed_.end() ? nullptr : found->second;
  const mil::ConstantPtr constant = source ? backends::evaluate(*source)[0] : value->constant;
  if (!constant) return entry->second;
  // A constant needs no room to grow.
  if (const mil::Magnitudes range = magnitudes_of(*constant); range.peak > 0) {
    const double lowest = count_of(value) == 1 ? kLowestNormal : kLowestTypicalWeight;
    entry->second.low = -octaves_below(range.typical, lowest);
    if (source != nullptr) {
      // Scales are smaller than their weights, and must not be made subnormal.
      const double scale =
          magnitudes_of(*scales_of_compressed(source)->values[0]->constant).typical;
      const int normal = scale > 0 ? -octaves_below(scale, kLowestNormal) : 0;
      entry->second.low = std::max(entry->second.low, std::min(normal, 0));
    }
    entry->second.limit_to(octaves_below(kHalfMax, range.peak));
  }
  return entry->second;
}

}  // namespace aneext::compiler
