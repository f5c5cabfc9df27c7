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
constexpr const char* kAxesKey = "calibration_axes";
constexpr const char* kSizesKey = "calibration_sizes";

std::string axis_key(const Value& input, std::size_t axis) { return cat(input.name, " ", axis); }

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

void add_sizes(Calibration& calibration, const Function& function) {
  for (const ValuePtr& input : function.body.params) {
    for (std::size_t axis = 0; axis < input->type.rank(); ++axis) {
      const std::int64_t size = std::max<std::int64_t>(input->type.shape[axis], 0);
      SizeRange& range =
          calibration.sizes.emplace(axis_key(*input, axis), SizeRange{size, size}).first->second;
      range = {std::min(range.least, size), std::max(range.largest, size)};
    }
  }
}

bool has_sampled_sizes(const Calibration& calibration, const Function& function) {
  if (calibration.sizes.empty()) return true;
  for (const ValuePtr& input : function.body.params) {
    for (std::size_t axis = 0; axis < input->type.rank(); ++axis) {
      const std::int64_t size = input->type.shape[axis];
      const auto range = calibration.sizes.find(axis_key(*input, axis));
      if (range == calibration.sizes.end() || size > kReachOfSize * range->second.largest ||
          kReachOfSize * size < range->second.least) {
        return false;
      }
    }
  }
  return true;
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
  const std::vector<std::string>& axes = entry(kAxesKey).strings;
  const Constant& sizes = entry(kSizesKey);
  require(axes.empty() ||
          (sizes.type == Type{DType::Int32, {std::ssize(axes), 2}} && sizes.has_data()));
  at = 0;
  for (const std::string& axis : axes) {
    calibration.sizes[axis] = {sizes.integer(at), sizes.integer(at + 1)};
    at += 2;
  }
  return calibration;
}

void set_calibration(std::vector<Attribute>& attributes, const Calibration& calibration) {
  std::erase_if(attributes, [](const Attribute& entry) {
    return entry.name == kMeasuredKey || entry.name == kMagnitudesKey || entry.name == kCpuOpsKey ||
           entry.name == kReasonsKey || entry.name == kLowestPeaksKey ||
           entry.name == kProvisionalKey || entry.name == kLeastTabledKey ||
           entry.name == kAxesKey || entry.name == kSizesKey;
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
  if (!calibration.sizes.empty()) {
    std::vector<std::string> axes;
    std::vector<std::int64_t> sizes;
    for (const auto& [axis, range] : calibration.sizes) {
      axes.push_back(axis);
      sizes.insert(sizes.end(), {range.least, range.largest});
    }
    attributes.push_back({kSizesKey, make_constant(DType::Int32, {std::ssize(axes), 2}, sizes)});
    attributes.push_back({kAxesKey, string_tensor(std::move(axes))});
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
