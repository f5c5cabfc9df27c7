#include "compiler/cpu_ops.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "compiler/placement.hpp"
#include "compiler/precision/survey.hpp"
#include "core/half.hpp"

namespace aneext::compiler {
namespace {

// Below this, fp16 has fewer than 8 bits left.
constexpr double kLowestPortPeak = 0x1p-16;

std::vector<std::string> printed_names(const Op& op) {
  std::vector<std::string> names = {op.kind};
  if (!op.origin.label.empty()) names.push_back(op.origin.label);
  if (op.origin.line == 0) return names;
  names.push_back(cat("line ", op.origin.line));
  if (const auto& file = op.origin.file)
    names.push_back(cat(file->substr(file->rfind('/') + 1), ":", op.origin.line));
  return names;
}

}  // namespace

std::map<std::string, std::string> match_cpu_ops(const mil::Function& function,
                                                 const std::vector<std::string>& patterns) {
  std::map<std::string, std::string> matched;
  for (const std::string& pattern : patterns) {
    const auto fits = [&](const std::string& name) {
      // A name may itself hold brackets.
      return name == pattern || (pattern.find('\0') == std::string::npos &&
                                 ::fnmatch(pattern.c_str(), name.c_str(), 0) == 0);
    };
    bool found = false;
    for (const Op& op : function.body.ops) {
      if (op.results.empty() || std::ranges::none_of(printed_names(op), fits)) continue;
      matched[op.results[0]->name] = "cpu_ops keeps it on the CPU";
      found = true;
    }
    if (found) continue;
    fail<InputError>("cpu_ops: no op has the name, kind or place ", quote(pattern),
                     "; check lists the ops");
  }
  return matched;
}

std::vector<CpuOps> resolve_cpu_ops(const mil::Function& function, const Folds& folded_into,
                                    const std::vector<Unit>& units,
                                    const std::map<std::string, std::string>& reasons) {
  const std::vector<Op>& ops = function.body.ops;
  std::vector<bool> has_unit(ops.size());
  for (const Unit& unit : units) {
    if (unit.source() != kNoSource) has_unit[unit.source()] = true;
  }
  const UseDef ir(function.body);
  std::vector<CpuOps> requests;
  std::unordered_map<const mil::Value*, const std::string*> handed_on;
  for (std::size_t i = 0; i < ops.size(); ++i) {
    const Op& op = ops[i];
    if (op.results.empty()) continue;
    const auto named = reasons.find(op.results[0]->name);
    const std::string* reason = named == reasons.end() ? nullptr : &named->second;
    mil::for_each_operand(op, [&](const ValuePtr& value) {
      if (reason == nullptr && handed_on.contains(value.get())) reason = handed_on.at(value.get());
    });
    if (reason == nullptr) continue;
    // What no layer before it has taken in is merged into the last op of its pattern.
    if (const auto index = has_unit[i] ? i : absorbing_layer(function.body, ir, folded_into, i)) {
      requests.push_back({{*index}, *reason, Rule::Fp16Range});
    } else {
      for (const ValuePtr& result : op.results) handed_on[result.get()] = reason;
    }
  }
  return requests;
}

void keep_extremes_on_cpu(const mil::Block& body, const PlannedRanges& planned,
                          std::vector<Unit>& units) {
  if (planned.empty()) return;
  const auto peak_of = [&](const ValuePtr& value) {
    const auto found = planned.find(value);
    return found == planned.end() ? 1 : found->second.magnitudes.peak;
  };
  const auto only_rescales = [&](const Unit& unit) {
    const auto found =
        unit.op().results.empty() ? planned.end() : planned.find(unit.op().results[0]);
    return found != planned.end() && found->second.only_rescales;
  };
  const auto move = [&](Unit& unit, const char* verb, const ValuePtr& value) {
    const double peak = std::ldexp(peak_of(value), -planned.at(value).exponent);
    unit.send_to_cpu(Rule::Fp16Range,
                     cat("on the samples it ", verb, " values that reach ", peak > 1 ? "" : "only ",
                         two_digits(peak), ", which fp16 cannot hold"));
  };

  // A tiny value does no harm on the engine unless it is scaled at a port, on the wrong side.
  ValueSet from_cpu;
  for (const ValuePtr& param : body.params) {
    if (param->type.dtype != DType::Float16) from_cpu.insert(param.get());
  }
  for (Unit& unit : units) {
    if (unit.is_weight) continue;
    mil::for_each_operand(unit.op(), [&](const ValuePtr& value) {
      const double peak = peak_of(value);
      const bool is_lost =
          peak < kLowestPortPeak && only_rescales(unit) && from_cpu.contains(value.get());
      if (peak > kHalfMax || is_lost) move(unit, "reads", value);
    });
    for (const ValuePtr& result : unit.op().results) {
      if (peak_of(result) > kHalfMax) move(unit, "gives", result);
      if (!unit.suits_engine()) from_cpu.insert(result.get());
    }
  }
  ValueSet to_cpu;
  for (auto unit = units.rbegin(); unit != units.rend(); ++unit) {
    const Op& op = unit->op();
    if (only_rescales(*unit) && to_cpu.contains(op.results[0].get()) &&
        peak_of(op.results[0]) < kLowestPortPeak) {
      move(*unit, "gives", op.results[0]);
    }
    const bool is_wide_output = unit->source() == kNoSource && op.kind == "identity" &&
                                op.results[0]->type.dtype != DType::Float16;
    if (is_wide_output || !unit->suits_engine())
      mil::for_each_operand(op, [&](const ValuePtr& value) { to_cpu.insert(value.get()); });
  }
}

}  // namespace aneext::compiler
