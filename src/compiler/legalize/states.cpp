#include <algorithm>
#include <unordered_map>
#include <utility>

#include "compiler/prepare.hpp"
#include "core/dtype.hpp"

namespace aneext::compiler {
namespace {

bool is_state_access(const Op& op) { return has_trait(op, Trait::ReadsState | Trait::WritesState); }

const ValuePtr& written_value(const Op& op) { return op.input(op.has("data") ? "data" : "value"); }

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
std::vector<const Op*> find_updates(const ValuePtr& old, ValuePtr next, const UseDef& ir) {
  const DType stored = old->type.dtype;
  std::vector<const Op*> updates;
  while (next != old) {
    const Op* producer = ir.producer(next);
    const DType dtype = next->type.dtype;
    const bool keeps_values = dtype == stored || (is_float(stored) && dtype == DType::Float32);
    if (producer == nullptr || !keeps_values) return {};
    const Op& op = *producer;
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

// Gives the body the results from which the states get their next values.
void add_state_results(Prepared& prepared,
                       const std::vector<std::pair<std::size_t, ValuePtr>>& written) {
  mil::Block& body = prepared.body;
  const UseDef ir(body);
  std::unordered_map<const mil::Value*, std::size_t> places;
  for (const auto& entry : written) {
    const std::size_t state = entry.first;
    const auto add_result = [&](const ValuePtr& value) {
      prepared.states.push_back(state);
      body.results.push_back(value);
      return body.results.size() - 1;
    };
    const auto shared_result = [&](const ValuePtr& value) {
      if (!places.contains(value.get())) places[value.get()] = add_result(value);
      return places[value.get()];
    };
    const auto bound = [&](const Op& op, const char* name) {
      return op.known(name) != nullptr ? Patch::Bound{op.integers(name)}
                                       : Patch::Bound{{}, shared_result(op.input(name))};
    };
    const std::vector<const Op*> updates = find_updates(body.params[state], entry.second, ir);
    if (updates.empty()) prepared.replacements.push_back({add_result(entry.second), state});
    for (const Op* op : updates) {
      prepared.patches.push_back({shared_result(op->input("update")), state, bound(*op, "begin"),
                                  bound(*op, "end"), mil::slice_rules(*op)});
    }
  }
}

}  // namespace

void unfold_states(Prepared& prepared) {
  mil::Block& body = prepared.body;
  std::unordered_map<ValuePtr, ValuePtr> current;
  for (const ValuePtr& param : body.params) {
    if (!param->type.is_state()) continue;
    current[param] = mil::make_value(mil::Type{param->type.dtype, param->type.shape}, param->name);
  }
  for (const Op& op : body.ops) {
    if (current.empty()) return;
    if (is_state_access(op)) continue;
    mil::for_each_operand(op, [&](const ValuePtr& value) { current.erase(value); });
  }

  const Values declared = body.params;
  for (ValuePtr& param : body.params) {
    if (current.contains(param)) param = current[param];
  }
  // What is written must outlast the sweep, though no op reads it, so it is a result meanwhile.
  const std::size_t outputs = body.results.size();
  for (const Op& op : body.ops) {
    if (has_trait(op, Trait::WritesState)) body.results.push_back(written_value(op));
  }
  Rewriter::run(body, [&](Rewriter& rewriter, const Op& op) -> ValuePtr {
    const auto state = is_state_access(op)
                           ? current.find(op.input(op.has("state") ? "state" : "input"))
                           : current.end();
    if (state == current.end()) return nullptr;
    if (has_trait(op, Trait::WritesState)) state->second = written_value(op);
    rewriter.replace({state->second});
    return nullptr;
  });
  body.results.resize(outputs);

  std::vector<std::pair<std::size_t, ValuePtr>> written;
  for (std::size_t i = 0; i < declared.size(); ++i) {
    const auto state = current.find(declared[i]);
    if (state != current.end() && state->second != body.params[i])
      written.emplace_back(i, state->second);
  }
  add_state_results(prepared, written);
  mil::remove_dead_ops(body);
}

}  // namespace aneext::compiler
