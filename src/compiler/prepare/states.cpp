#include <algorithm>
#include <unordered_map>
#include <utility>

#include "compiler/prepare/prepare.hpp"
#include "core/dtype.hpp"

namespace aneext::compiler {
namespace {

bool is_state_access(const Op& op) {
  return op.kind == "read_state" || op.kind == "write_state" || op.kind == "coreml_update_state";
}

// The engine cannot give a constant on its own (R9), and a patch reads its bounds as int32.
bool can_be_patch(const Op& op) {
  const auto is_readable = [&](const char* bound) {
    return op.known(bound) != nullptr || op.type(bound).dtype == DType::Int32;
  };
  return op.kind == "slice_update" && !op.input("update")->constant &&
         count_of(op.input("update")) > 0 && is_readable("begin") && is_readable("end");
}

// The ops that make `next` out of `old` by replacing slices, in order; empty if it is made
// otherwise.
std::vector<const Op*> find_updates(
    const ValuePtr& old, ValuePtr next,
    const std::unordered_map<const mil::Value*, const Op*>& producers) {
  const DType stored = old->type.dtype;
  std::vector<const Op*> updates;
  while (next != old) {
    const auto found = producers.find(next.get());
    const DType dtype = next->type.dtype;
    const bool keeps_values = dtype == stored || (is_float(stored) && dtype == DType::Float32);
    if (found == producers.end() || !keeps_values) return {};
    const Op& op = *found->second;
    if (can_be_patch(op)) {
      updates.push_back(&op);
    } else if (op.kind != "cast" && op.kind != "identity") {
      return {};
    }
    next = op.input("x");
  }
  std::reverse(updates.begin(), updates.end());
  return updates;
}

// Gives the code the results from which the states get their next values.
void add_state_results(Prepared& prepared,
                       const std::vector<std::pair<std::size_t, ValuePtr>>& written) {
  Code& code = prepared.code;
  std::unordered_map<const mil::Value*, const Op*> producers;
  for (const Node& node : code.nodes) {
    for (const ValuePtr& result : node.op.results) producers[result.get()] = &node.op;
  }
  std::unordered_map<const mil::Value*, std::size_t> places;
  for (const auto& entry : written) {
    const std::size_t state = entry.first;
    const auto add_result = [&](const ValuePtr& value) {
      prepared.states.push_back(state);
      code.results.push_back(value);
      return code.results.size() - 1;
    };
    const auto shared_result = [&](const ValuePtr& value) {
      if (!places.contains(value.get())) places[value.get()] = add_result(value);
      return places[value.get()];
    };
    const auto bound = [&](const Op& op, const char* name) {
      return op.known(name) != nullptr ? Patch::Bound{op.integers(name)}
                                       : Patch::Bound{{}, shared_result(op.input(name))};
    };
    const std::vector<const Op*> updates =
        find_updates(code.params[state], entry.second, producers);
    if (updates.empty()) prepared.replacements.push_back({add_result(entry.second), state});
    for (const Op* op : updates) {
      prepared.patches.push_back({shared_result(op->input("update")), state, bound(*op, "begin"),
                                  bound(*op, "end"), mil::slice_rules(*op)});
    }
  }
}

}  // namespace

void unfold_states(Prepared& prepared) {
  Code& code = prepared.code;
  std::unordered_map<ValuePtr, ValuePtr> current;
  for (const ValuePtr& param : code.params) {
    if (!param->type.is_state()) continue;
    current[param] = mil::make_value(mil::Type{param->type.dtype, param->type.shape}, param->name);
  }
  for (const Node& node : code.nodes) {
    if (current.empty()) return;
    if (is_state_access(node.op)) continue;
    mil::for_each_operand(node.op, [&](const ValuePtr& value) { current.erase(value); });
  }

  const Values declared = code.params;
  for (ValuePtr& param : code.params) {
    if (current.contains(param)) param = current[param];
  }
  mil::Substitution reads;
  std::deque<Node> kept;
  for (Node& node : code.nodes) {
    Op& op = node.op;
    mil::substitute(op, reads);
    const auto state = is_state_access(op)
                           ? current.find(op.input(op.has("state") ? "state" : "input"))
                           : current.end();
    if (state == current.end()) {
      kept.push_back(std::move(node));
      continue;
    }
    if (op.kind != "read_state") state->second = op.input(op.has("data") ? "data" : "value");
    for (const ValuePtr& result : op.results) reads[result] = state->second;
  }
  code.nodes = std::move(kept);
  for (ValuePtr& result : code.results) {
    if (reads.contains(result)) result = reads[result];
  }

  std::vector<std::pair<std::size_t, ValuePtr>> written;
  for (std::size_t i = 0; i < declared.size(); ++i) {
    const auto state = current.find(declared[i]);
    if (state != current.end() && state->second != code.params[i])
      written.emplace_back(i, state->second);
  }
  add_state_results(prepared, written);
  remove_dead_nodes(code);
}

}  // namespace aneext::compiler
