#include "compiler/precision/measure.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <string>
#include <utility>

#include "compiler/precision/homogeneity.hpp"
#include "compiler/precision/trial.hpp"
#include "core/text.hpp"
#include "transforms/match.hpp"
#include "transforms/rewriter.hpp"

namespace aneext::compiler {
namespace {

/// Its results have the range of its one operand, in any specialisation.
bool only_rearranges(const Op& op) {
  return has_trait(op, Trait::MovesData) && op.has("x") && is_float_tensor(op.input("x"));
}

struct KeyedValue {
  ValuePtr value;
  std::string key;
  double terms = 1;
};

/// What folds into a layer can depend on the shapes, and a range holds only for the same weights.
std::string folded_mark(const Op& op) {
  const mil::Constant* weight = op.known(op.kind == "layer_norm" ? "gamma" : "weight");
  if (op.kind == "layer_norm" && !op.has("gamma") && !op.has("beta")) return "bare ";
  if (weight == nullptr || !weight->has_data() || weight->type.dtype != DType::Float32) return "";
  double sum = 0;
  for (std::int64_t i = 0; i < weight->count(); i += weight->count() / 61 + 1)
    sum += std::abs(weight->number(i));
  return cat(std::ilogb(sum), " ");
}

// A key says which op of the model a value was made for, and which of its kind there it is.
std::vector<KeyedValue> values_to_measure(const mil::Function& function, const mil::Block& body,
                                          const ValueSet& exponents) {
  std::vector<KeyedValue> keyed;
  const ValueSet varying = find_varying(body);
  const auto add = [&](const ValuePtr& value, std::string key, double terms) {
    if (is_float_tensor(value) && count_of(value) > 0 && !exponents.contains(value.get()))
      keyed.push_back({value, std::move(key), terms});
  };
  for (std::size_t i = 0; i < body.params.size(); ++i)
    add(body.params[i], function.body.params[i]->name, 1);
  std::map<std::string, int> seen;
  for (const Op& op : body.ops) {
    if (op.results.empty() || !varying.contains(op.results[0].get())) continue;
    if (only_rearranges(op) || op.origin.source == kNoSource) continue;
    const Values& named = function.body.ops[op.origin.source].results;
    if (named.empty()) continue;
    const std::string stem = cat(named[0]->name, " ", folded_mark(op), op.kind);
    for (const ValuePtr& result : op.results)
      add(result, cat(stem, " ", seen[stem]++), terms_summed(op));
  }
  return keyed;
}

/// The largest and the mean magnitude, the share that is not zero, and the least of that.
Values emit_statistics(mil::Emitter& emitter, const ValuePtr& value, bool with_least) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  ValuePtr x = emitter.cast(value, DType::Float32);
  if (rank_of(x) == 0) x = emitter.reshape(x, {1});
  const ValuePtr counts = emitter.apply("logical_and", emitter.apply("greater", x, kLowestNumber),
                                        emitter.apply("less", x, kInfinity));
  const ValuePtr sizes = emitter.select(counts, emitter.apply("abs", x), emitter.scalar(x, 0));
  const Axes axes = first_axes(rank_of(x));
  Values statistics = {emitter.reduce("reduce_max", sizes, axes),
                       emitter.reduce("reduce_mean", sizes, axes),
                       emitter.reduce("reduce_mean", emitter.apply("sign", sizes), axes)};
  if (with_least) {
    const ValuePtr others =
        emitter.select(emitter.apply("greater", sizes, 0.0), sizes, emitter.scalar(x, kInfinity));
    statistics.push_back(emitter.reduce("reduce_min", others, axes));
  }
  return statistics;
}

}  // namespace

ValueSet find_varying(const mil::Block& body) {
  ValueSet varying;
  for (const ValuePtr& param : body.params) varying.insert(param.get());
  for (const Op& op : body.ops) {
    bool varies = has_trait(op, Trait::Random);
    mil::for_each_operand(
        op, [&](const ValuePtr& value) { varies = varies || varying.contains(value.get()); });
    if (!varies) continue;
    for (const ValuePtr& result : op.results) varying.insert(result.get());
  }
  return varying;
}

ValueSet find_exponents(const mil::Block& body) {
  ValueSet reaching;
  ValueSet exponents;
  for (auto at = body.ops.rbegin(); at != body.ops.rend(); ++at) {
    const Op& op = *at;
    for (const ValuePtr& mask : operands_in_role(op, Role::Mask)) reaching.insert(mask.get());
    const auto [law, degree] = homogeneity_of(op);
    const auto scaled = transforms::as_scaled(&op);
    const bool keeps_size = law == Law::Power && degree == 1 && terms_summed(op) == 1;
    const bool passes_on = (keeps_size || (scaled && std::abs(scaled->factor) >= 1.0 / 32)) &&
                           reaching.contains(op.results[0].get());
    if (passes_on) exponents.insert(op.results[0].get());
    if (!passes_on && op.kind != "softmax" && op.kind != "exp" && op.kind != "reduce_log_sum_exp")
      continue;
    for (const ValuePtr& operand : operands_in_role(op, Role::Data)) reaching.insert(operand.get());
  }
  for (const ValuePtr& param : body.params) {
    if (reaching.contains(param.get())) exponents.insert(param.get());
  }
  return exponents;
}

mil::MeasuredRanges measure_ranges(const mil::Function& function, const mil::Block& body,
                                   std::vector<mil::ConstantPtr> arguments) {
  const std::vector<KeyedValue> keyed = values_to_measure(function, body, find_exponents(body));
  ValueSet steep;
  for (auto op = body.ops.rbegin(); op != body.ops.rend(); ++op) {
    if (const ValuePtr operand = steep_operand(*op)) steep.insert(operand.get());
    if (only_rearranges(*op) && steep.contains(op->results[0].get()))
      steep.insert(op->input("x").get());
  }

  auto next = keyed.begin();
  const mil::Block probe = observed(body, [&](mil::Emitter& emitter, const ValuePtr& value) {
    if (next == keyed.end() || next->value != value) return ValuePtr{};
    ++next;
    return emitter.concat(emit_statistics(emitter, value, steep.contains(value.get())), 0);
  });
  const Constants results = run_body(function, probe, std::move(arguments));
  mil::MeasuredRanges ranges;
  for (std::size_t i = 0; i < keyed.size(); ++i) {
    const mil::Constant& found = *results[i];
    const double peak = found.number(0);
    if (!(found.number(1) > 0)) continue;
    ranges[keyed[i].key] = {peak, std::min(found.number(1) / found.number(2), peak),
                            found.count() > 3 ? found.number(3) : 0, keyed[i].terms, peak};
  }
  return ranges;
}

bool has_range_of(const mil::MeasuredRanges& ranges, std::string_view kind) {
  const std::string end = cat(" ", kind, " 0");
  return std::ranges::any_of(ranges, [&](const auto& entry) { return entry.first.ends_with(end); });
}

KnownRanges look_up_ranges(const mil::Function& function, const mil::Block& body,
                           const mil::MeasuredRanges& ranges) {
  ValueMagnitudes found;
  const ValueSet exponents = find_exponents(body);
  for (const KeyedValue& keyed : values_to_measure(function, body, exponents)) {
    const auto measured = ranges.find(keyed.key);
    if (measured == ranges.end()) continue;
    mil::Magnitudes& range = found[keyed.value.get()] = measured->second;
    // A sum over a free dimension grows and shrinks with it.
    const double growth = keyed.terms / std::exchange(range.terms, keyed.terms);
    (growth > 1 ? range.peak : range.typical) *= growth;
  }
  const bool uses_all = found.size() == ranges.size();
  for (const Op& op : body.ops) {
    if (!only_rearranges(op) || !found.contains(op.input("x").get())) continue;
    const mil::Magnitudes range = found.at(op.input("x").get());
    for (const ValuePtr& result : op.results) {
      if (is_float_tensor(result) && !exponents.contains(result.get())) found[result.get()] = range;
    }
  }
  return {std::move(found), uses_all};
}

mil::Magnitudes magnitudes_of(const mil::Constant& constant) {
  if (!constant.has_data()) return {};
  mil::Magnitudes range;
  double count = 0;
  for (const float number : constant.floats()) {
    if (number == 0 || !(number > kLowestNumber) || std::isinf(number)) continue;
    const double size = number < 0 ? -number : number;
    if (size > range.peak) range.peak = size;
    range.typical += size;
    ++count;
  }
  range.typical /= std::max(count, 1.0);
  return range;
}

}  // namespace aneext::compiler
