#include <algorithm>
#include <unordered_map>
#include <utility>

#include "compiler/prepare.hpp"
#include "core/dtype.hpp"
#include "transforms/passes.hpp"
#include "transforms/unbroadcast.hpp"

namespace aneext::compiler {
namespace {

bool is_state_access(const Op& op) { return has_trait(op, Trait::ReadsState | Trait::WritesState); }

const ValuePtr& written_value(const Op& op) { return op.input(op.has("data") ? "data" : "value"); }

// The engine cannot give a constant on its own (R9), and a patch reads its position as int32.
bool can_be_patch(const Op& op, const UseDef& ir) {
  if (mil::is_replacing_scatter(op)) {
    return !op.known("updates") && !transforms::before_broadcast(ir, op.input("indices"))->constant;
  }
  const auto is_readable = [&](const char* bound) {
    return op.known(bound) != nullptr || op.type(bound).dtype == DType::Int32;
  };
  return op.kind == "slice_update" && !op.input("update")->constant &&
         count_of(op.input("update")) > 0 && is_readable("begin") && is_readable("end");
}

bool has_fixed_position(const Op* op) { return op->known("begin") && op->known("end"); }

struct Updates {
  ValuePtr old;
  std::vector<const Op*> ops = {};  ///< In order.
};

// Follows `value` back through the ops that replace parts of it, and the casts that change nothing.
Updates find_updates(const ValuePtr& value, const UseDef& ir) {
  const DType stored = value->type.dtype;
  Updates updates{value};
  while (const Op* op = ir.producer(updates.old)) {
    const DType dtype = updates.old->type.dtype;
    if (dtype != stored && !(is_float(stored) && dtype == DType::Float32)) break;
    if (can_be_patch(*op, ir)) {
      updates.ops.push_back(op);
    } else if (op->kind != "cast" && op->kind != "identity") {
      break;
    }
    updates.old = mil::updated_operand(*op);
  }
  std::ranges::reverse(updates.ops);
  return updates;
}

// Gives the body the results from which states get their next values, and caches their outputs.
class ResultWriter {
 public:
  explicit ResultWriter(Prepared& prepared)
      : prepared_(prepared), body_(prepared.body), ir_(prepared.body) {}

  void write_state(std::size_t state, const ValuePtr& next) {
    const Updates updates = find_updates(next, ir_);
    if (updates.ops.empty() || updates.old != body_.params[state] ||
        updates.old->type.dtype != next->type.dtype) {
      prepared_.replacements.push_back({add_result(next, state), state});
      return;
    }
    for (const Op* op : updates.ops)
      prepared_.patches.push_back(
          patch(*op, shared_result(mil::update_operand(*op), state), state));
  }

  // `inputs` are the parameters as declared, among which no unfolded state is found.
  void write_output(std::size_t output, const Values& inputs) {
    const Updates updates = find_updates(body_.results[output], ir_);
    const auto input =
        static_cast<std::size_t>(std::ranges::find(inputs, updates.old) - inputs.begin());
    if (input == inputs.size() || updates.old->type != body_.results[output]->type ||
        std::ranges::all_of(updates.ops, has_fixed_position))
      return;
    Patches& patches = prepared_.output_patches[output];
    body_.results[output] = mil::update_operand(*updates.ops.back());
    for (const Op* op : updates.ops) {
      const bool is_last = op == updates.ops.back();
      patches.push_back(
          patch(*op, is_last ? output : shared_result(mil::update_operand(*op), input), input));
    }
    patches[0].base = input;
  }

 private:
  std::size_t add_result(const ValuePtr& value, std::size_t param) {
    prepared_.states.push_back(param);
    body_.results.push_back(value);
    return body_.results.size() - 1;
  }

  std::size_t shared_result(const ValuePtr& value, std::size_t param) {
    if (!places_.contains(value.get())) places_[value.get()] = add_result(value, param);
    return places_[value.get()];
  }

  Patch patch(const Op& op, std::size_t from, std::size_t param) {
    if (op.kind != "slice_update") {
      const mil::ScatterRule rule = mil::scatter_rule(op);
      const ValuePtr& all = op.input("indices");
      const ValuePtr indices = rule.along_axis ? transforms::before_broadcast(ir_, all) : all;
      return {.from = from, .to = param, .indices = shared_result(indices, param), .scatter = rule};
    }
    const auto bound = [&](const char* name) {
      return op.known(name) != nullptr ? Patch::Bound{op.integers(name)}
                                       : Patch::Bound{{}, shared_result(op.input(name), param)};
    };
    return {from, param, bound("begin"), bound("end"), mil::slice_rules(op)};
  }

  Prepared& prepared_;
  mil::Block& body_;
  const UseDef ir_;
  std::unordered_map<const mil::Value*, std::size_t> places_;
};

using Written = std::vector<std::pair<std::size_t, ValuePtr>>;

// Makes each state a plain parameter. Gives the next value of those that are written.
Written replace_state_accesses(mil::Block& body) {
  std::unordered_map<ValuePtr, ValuePtr> current;
  for (const ValuePtr& param : body.params) {
    if (!param->type.is_state()) continue;
    current[param] = mil::make_value(mil::Type{param->type.dtype, param->type.shape}, param->name);
  }
  for (const Op& op : body.ops) {
    if (current.empty()) return {};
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

  Written written;
  for (std::size_t i = 0; i < declared.size(); ++i) {
    const auto state = current.find(declared[i]);
    if (state != current.end() && state->second != body.params[i])
      written.emplace_back(i, state->second);
  }
  return written;
}

}  // namespace

void unfold_states(Prepared& prepared) {
  mil::Block& body = prepared.body;
  transforms::canonicalize_scatters(body);
  const Values declared = body.params;
  const Written written = replace_state_accesses(body);
  const std::size_t outputs = body.results.size();
  ResultWriter writer(prepared);
  for (std::size_t output = 0; output < outputs; ++output) writer.write_output(output, declared);
  for (const auto& [state, next] : written) writer.write_state(state, next);
  if (body.params != declared || !prepared.output_patches.empty()) mil::remove_dead_ops(body);
}

}  // namespace aneext::compiler
