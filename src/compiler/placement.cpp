#include "compiler/placement.hpp"

#include <algorithm>
#include <unordered_map>

namespace aneext::compiler {

std::vector<std::vector<std::size_t>> locate_ops(const Compilation& compilation) {
  const mil::Block& body = compilation.source().body;
  const Values& results = compilation.prepared().code.results;
  std::vector<std::vector<std::size_t>> places(body.ops.size());
  std::unordered_map<const mil::Value*, std::size_t> read_in;
  for (std::size_t p = 0; p < compilation.parts().size(); ++p) {
    for (const std::size_t index : compilation.parts()[p].units) {
      const Node& node = *compilation.units()[index].node;
      if (node.source == kNoSource) {
        read_in[node.op.results[0].get()] = p;
      } else if (places[node.source].empty() || places[node.source].back() != p) {
        places[node.source].push_back(p);
      }
    }
  }
  for (std::size_t i = 0; i < results.size(); ++i) {
    const std::size_t part = read_in.at(results[i].get());
    const bool is_output = i < body.results.size();
    read_in[(is_output ? body.results[i]
                       : body.params[compilation.prepared().states[i - body.results.size()]])
                .get()] = part;
  }
  for (std::size_t i = body.ops.size(); i-- > 0;) {
    const Op& op = body.ops[i];
    const Values& defined = op.kind == "write_state" ? op.inputs("input") : op.results;
    for (const ValuePtr& value : defined) {
      const auto found = read_in.find(value.get());
      if (places[i].empty() && found != read_in.end()) places[i].push_back(found->second);
    }
    if (places[i].empty()) places[i].push_back(0);
    mil::for_each_operand(op, [&](const ValuePtr& value) {
      if (!value->constant && !value->type.is_state()) read_in[value.get()] = places[i][0];
    });
  }
  return places;
}

std::string explain(const Compilation& compilation, std::size_t part) {
  constexpr std::size_t kMostReasons = 3;
  const std::vector<Part>& parts = compilation.parts();
  if (parts[part].device == Device::Ane) {
    if (parts[part].follows_port_limit)
      return "the engine takes these ops, but one program has at most 255 inputs or outputs";
    const bool is_split = part > 0 && parts[part - 1].device == Device::Ane;
    return is_split ? "the engine takes these ops, but one program holds only about 2 GB of "
                      "weights (R27)"
                    : "the engine takes these ops";
  }
  // The ops that force the CPU come before those that only follow them there.
  std::vector<const Unit*> causes;
  for (const std::size_t index : parts[part].units) causes.push_back(&compilation.units()[index]);
  const auto rank = [](const Unit* unit) {
    const int rule = unit->lowered.refusal.value().rule;
    return rule == 51 || unit->node->source == kNoSource ? 2 : rule == 2 || rule == 30 ? 1 : 0;
  };
  std::stable_sort(causes.begin(), causes.end(),
                   [&](const Unit* a, const Unit* b) { return rank(a) < rank(b); });
  std::vector<std::string> reasons;
  std::vector<int> rules;
  for (const Unit* unit : causes) {
    const Note& refusal = unit->lowered.refusal.value();
    if (reasons.size() == kMostReasons || (!reasons.empty() && rank(unit) == 2)) break;
    if (std::find(rules.begin(), rules.end(), refusal.rule) != rules.end()) continue;
    rules.push_back(refusal.rule);
    reasons.push_back(cat(unit->op().describe(), ": ", refusal.message, " (R", refusal.rule, ")"));
  }
  return join(reasons, "; ");
}

}  // namespace aneext::compiler
