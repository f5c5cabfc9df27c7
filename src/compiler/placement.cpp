#include "compiler/placement.hpp"

#include <algorithm>
#include <unordered_map>

#include "core/limits.hpp"

namespace aneext::compiler {

std::optional<std::size_t> absorbing_layer(const mil::Block& body, const UseDef& ir,
                                           const Folds& folded_into, std::size_t index) {
  if (const auto found = folded_into.find(index); found != folded_into.end()) return found->second;
  const Op& op = body.ops[index];
  if (op.kind != "add" || !(op.known("x") || op.known("y"))) return {};
  const Op* linear = ir.sole_producer(op.input(op.known("x") ? "y" : "x"), "linear");
  return linear ? std::optional<std::size_t>(linear - body.ops.data()) : std::nullopt;
}

std::vector<std::vector<std::size_t>> locate_ops(const Compilation& compilation) {
  const mil::Block& body = compilation.source().body;
  const Values& results = compilation.prepared().body.results;
  std::vector<std::vector<std::size_t>> places(body.ops.size());
  std::unordered_map<const mil::Value*, std::size_t> read_in;
  for (std::size_t c = 0; c < compilation.clusters().size(); ++c) {
    for (const std::size_t index : compilation.clusters()[c].units) {
      const Unit& unit = compilation.units()[index];
      if (unit.source() == kNoSource) {
        read_in[unit.op().results[0].get()] = c;
      } else if (places[unit.source()].empty() || places[unit.source()].back() != c) {
        places[unit.source()].push_back(c);
      }
    }
  }
  for (std::size_t i = 0; i < results.size(); ++i) {
    const std::size_t cluster = read_in.at(results[i].get());
    const bool is_output = i < body.results.size();
    read_in[(is_output ? body.results[i]
                       : body.params[compilation.prepared().states[i - body.results.size()]])
                .get()] = cluster;
  }
  const UseDef ir(body);
  for (std::size_t i = body.ops.size(); i-- > 0;) {
    const Op& op = body.ops[i];
    const auto layer = absorbing_layer(body, ir, compilation.prepared().folded_into, i);
    if (layer && places[i].empty()) places[i] = places[*layer];
    const Values& defined = op.kind == "write_state" ? op.inputs("input") : op.results;
    for (const ValuePtr& value : defined) {
      const auto found = read_in.find(value.get());
      if (places[i].empty() && found != read_in.end()) places[i].push_back(found->second);
    }
    if (places[i].empty()) places[i].push_back(0);
    mil::for_each_operand(op, [&](const ValuePtr& value) {
      if (!value->constant && !value->type.is_state()) read_in[value.get()] = places[i].back();
    });
  }
  return places;
}

std::string explain(const Compilation& compilation, std::size_t cluster) {
  constexpr std::size_t kMaxReasons = 3;
  const std::vector<Cluster>& clusters = compilation.clusters();
  if (clusters[cluster].device == Device::Ane) {
    if (clusters[cluster].follows_port_limit)
      return cat("the engine takes these ops, but one program has at most ", limits::kEnginePorts,
                 " inputs and outputs in all");
    const bool is_split = cluster > 0 && clusters[cluster - 1].device == Device::Ane;
    return is_split ? "the engine takes these ops, but one program holds only about 2 GB of "
                      "weights (R27)"
                    : "the engine takes these ops";
  }
  // The ops that force the CPU come before those that only follow them there.
  std::vector<const Unit*> causes;
  for (const std::size_t index : clusters[cluster].units)
    causes.push_back(&compilation.units()[index]);
  const auto rank = [](const Unit* unit) {
    const Rule rule = unit->lowered.refusal.value().rule;
    return rule == Rule::DispatchCost || unit->source() == kNoSource ? 2
           : rule == Rule::Fp16Ports || rule == Rule::ExactIntegers  ? 1
                                                                     : 0;
  };
  std::ranges::stable_sort(causes, {}, rank);
  std::vector<std::string> reasons;
  std::vector<Rule> rules;
  for (const Unit* unit : causes) {
    const Note& refusal = unit->lowered.refusal.value();
    if (reasons.size() == kMaxReasons || (!reasons.empty() && rank(unit) == 2)) break;
    // An op that the engine fails on is named whatever its rule, and as the user wrote it.
    const bool is_kept =
        compilation.is_kept(static_cast<std::size_t>(unit - compilation.units().data()));
    if (!is_kept && std::ranges::find(rules, refusal.rule) != rules.end()) continue;
    rules.push_back(refusal.rule);
    const Op& op = is_kept ? compilation.source().body.ops[unit->source()] : unit->op();
    std::string reason =
        cat(op.describe(), ": ", refusal.message, " (R", static_cast<int>(refusal.rule), ")");
    if (std::ranges::find(reasons, reason) == reasons.end()) reasons.push_back(std::move(reason));
  }
  return join(reasons, "; ");
}

}  // namespace aneext::compiler
