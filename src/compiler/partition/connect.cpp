#include <algorithm>
#include <limits>
#include <unordered_map>
#include <utility>

#include "compiler/partition/partition.hpp"

namespace aneext::compiler {
namespace {

void add_defined_inside(const Op& op, ValueSet& values) {
  for (const mil::Block& block : op.blocks) {
    for (const ValuePtr& param : block.params) values.insert(param.get());
    for (const Op& inner : block.ops) {
      for (const ValuePtr& result : inner.results) values.insert(result.get());
      add_defined_inside(inner, values);
    }
  }
}

}  // namespace

void connect(std::vector<Cluster>& clusters, const std::vector<Unit>& units,
             const Values& results) {
  constexpr std::size_t kNoCluster = std::numeric_limits<std::size_t>::max();
  struct Whereabouts {
    std::size_t defined_in = kNoCluster;
    std::size_t last_given_to = kNoCluster;
    bool is_output = false;
  };
  std::unordered_map<const mil::Value*, Whereabouts> values;
  ValueSet local;  // Weights, and what nested blocks define.
  for (const Unit& unit : units) {
    if (unit.is_weight) {
      for (const ValuePtr& result : unit.op().results) local.insert(result.get());
    }
    add_defined_inside(unit.op(), local);
  }
  const auto hand_out = [&](const ValuePtr& value) {
    Whereabouts& where = values[value.get()];
    if (where.defined_in == kNoCluster || std::exchange(where.is_output, true)) return;
    clusters[where.defined_in].outputs.push_back(value);
  };
  for (std::size_t c = 0; c < clusters.size(); ++c) {
    for (const std::size_t index : clusters[c].units) {
      const Op& op = units[index].op();
      mil::for_each_operand(op, [&](const ValuePtr& value) {
        if (value->constant || local.contains(value.get())) return;
        Whereabouts& where = values[value.get()];
        if (where.defined_in == c || std::exchange(where.last_given_to, c) == c) return;
        clusters[c].inputs.push_back(value);
        hand_out(value);
      });
      for (const ValuePtr& result : op.results) values[result.get()].defined_in = c;
    }
  }
  std::ranges::for_each(results, hand_out);
}

}  // namespace aneext::compiler
