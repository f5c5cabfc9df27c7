#include "mil/calibration.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include "core/text.hpp"
#include "mil/builder.hpp"
#include "mil/names.hpp"
#include "mil/walk.hpp"

namespace aneext::mil {
namespace {

constexpr const char* kMeasuredKey = "calibration_values";
constexpr const char* kMagnitudesKey = "calibration_magnitudes";
constexpr const char* kCpuOpsKey = "calibration_cpu_ops";
constexpr const char* kReasonsKey = "calibration_cpu_reasons";
constexpr std::int64_t kMagnitudeFields = 4;
constexpr const char* kProvisionalKey = "calibration_is_provisional";
constexpr const char* kLowestPeaksKey = "calibration_lowest_peaks";
constexpr const char* kLeastTabledKey = "calibration_least_tabled";

double lesser_known(double a, double b) { return a > 0 && b > 0 ? std::min(a, b) : a + b; }

}  // namespace

void widen(MeasuredRanges& ranges, const MeasuredRanges& more) {
  for (const auto& [key, added] : more) {
    Magnitudes& known = ranges[key];
    known = {std::max(known.peak, added.peak), lesser_known(known.typical, added.typical),
             lesser_known(known.least, added.least), std::max(known.terms, added.terms),
             lesser_known(known.lowest_peak, added.lowest_peak)};
  }
}

void name_values(Function& function) {
  const Names names = assign_names(function);
  Substitution renamed;
  const auto rename = [&](ValuePtr& value) {
    const std::string& name = names.at(value.get());
    if (value->name == name) return;
    const ValuePtr named = std::make_shared<const Value>(Value{name, value->type, value->constant});
    renamed.emplace(std::exchange(value, named), named);
  };
  std::ranges::for_each(function.body.params, rename);
  for (Op& op : function.body.ops) {
    substitute(op, renamed);
    std::ranges::for_each(op.results, rename);
  }
  for (ValuePtr& result : function.body.results) {
    if (renamed.contains(result)) result = renamed.at(result);
  }
}

Calibration calibration_in(const std::vector<Attribute>& attributes) {
  static const Constant kAbsent;
  const auto entry = [&](std::string_view key) -> const Constant& {
    const auto found = std::ranges::find(attributes, key, &Attribute::name);
    return found == attributes.end() ? kAbsent : *found->value;
  };
  const auto require = [](bool holds) {
    if (!holds) fail("what the program keeps of its samples is damaged");
  };
  const std::vector<std::string>& keys = entry(kMeasuredKey).strings;
  const Constant& numbers = entry(kMagnitudesKey);
  require(keys.empty() ||
          (numbers.type == Type{DType::Float32, {std::ssize(keys), kMagnitudeFields}} &&
           numbers.has_data()));
  const Constant& lowest_peaks = entry(kLowestPeaksKey);
  const bool has_lowest_peaks = &lowest_peaks != &kAbsent;
  require(!has_lowest_peaks || (lowest_peaks.type == Type{DType::Float32, {std::ssize(keys)}} &&
                                lowest_peaks.has_data()));
  Calibration calibration{.is_provisional = &entry(kProvisionalKey) != &kAbsent};
  if (const Constant& least = entry(kLeastTabledKey); &least != &kAbsent) {
    require(least.type == Type{DType::Float32, {}} && least.has_data() && least.number() > 0);
    calibration.least_tabled = least.number();
  }
  std::int64_t at = 0;
  const auto next = [&] {
    const double number = numbers.number(at++);
    require(std::isfinite(number) && number >= 0);
    return number;
  };
  for (const std::string& key : keys) {
    Magnitudes read{next(), next(), next(), next()};
    read.lowest_peak =
        has_lowest_peaks ? lowest_peaks.number(at / kMagnitudeFields - 1) : read.peak;
    require(read.peak > 0 && read.typical > 0 && read.terms >= 1 && read.lowest_peak > 0 &&
            read.lowest_peak <= read.peak);
    calibration.ranges[key] = read;
  }
  const std::vector<std::string>& ops = entry(kCpuOpsKey).strings;
  const std::vector<std::string>& reasons = entry(kReasonsKey).strings;
  require(ops.size() == reasons.size());
  for (std::size_t i = 0; i < ops.size(); ++i) calibration.cpu_ops[ops[i]] = reasons[i];
  return calibration;
}

void set_calibration(std::vector<Attribute>& attributes, const Calibration& calibration) {
  std::erase_if(attributes, [](const Attribute& entry) {
    return entry.name == kMeasuredKey || entry.name == kMagnitudesKey || entry.name == kCpuOpsKey ||
           entry.name == kReasonsKey || entry.name == kLowestPeaksKey ||
           entry.name == kProvisionalKey || entry.name == kLeastTabledKey;
  });
  if (!calibration.ranges.empty()) {
    std::vector<std::string> keys;
    std::vector<double> numbers;
    std::vector<double> lowest_peaks;
    for (const auto& [key, range] : calibration.ranges) {
      keys.push_back(key);
      numbers.insert(numbers.end(), {range.peak, range.typical, range.least, range.terms});
      lowest_peaks.push_back(range.lowest_peak);
    }
    attributes.push_back(
        {kLowestPeaksKey, make_constant(DType::Float32, {std::ssize(keys)}, lowest_peaks)});
    attributes.push_back(
        {kMagnitudesKey,
         make_constant(DType::Float32, {std::ssize(keys), kMagnitudeFields}, numbers)});
    attributes.push_back({kMeasuredKey, string_tensor(std::move(keys))});
  }
  if (calibration.least_tabled > 0) {
    attributes.push_back(
        {kLeastTabledKey, scalar_value(DType::Float32, calibration.least_tabled)->constant});
  }
  if (calibration.is_provisional)
    attributes.push_back({kProvisionalKey, bool_value(true)->constant});
  if (!calibration.cpu_ops.empty()) {
    std::vector<std::string> ops;
    std::vector<std::string> reasons;
    for (const auto& [op, reason] : calibration.cpu_ops) {
      ops.push_back(op);
      reasons.push_back(reason);
    }
    attributes.push_back({kCpuOpsKey, string_tensor(std::move(ops))});
    attributes.push_back({kReasonsKey, string_tensor(std::move(reasons))});
  }
}

}  // namespace aneext::mil
