#include "backends/cpu/kernels/control/states.hpp"

#include <unordered_map>

#include "backends/cpu/kernels/registry.hpp"
#include "backends/cpu/plan/planner.hpp"
#include "core/dtype.hpp"
#include "mil/op_table.hpp"
#include "mil/ops/scatter.hpp"
#include "mil/walk.hpp"

namespace aneext::backends::cpu {
namespace {

const mil::ValuePtr& written_state(const mil::Op& op) {
  return op.input(op.kind == "write_state" ? "input" : "state");
}

const mil::ValuePtr& written_data(const mil::Op& op) {
  return op.input(op.kind == "write_state" ? "data" : "value");
}

void plan_read_state(OpContext& context) {
  Planner& planner = context.planner();
  planner.define(context.op().results[0], planner.locate(context.op().input("input")));
}

void plan_write_state(OpContext& context) {
  Planner& planner = context.planner();
  const mil::Op& op = context.op();
  const mil::ValuePtr& data = written_data(op);
  const Strided state = planner.locate(written_state(op));
  const Strided from = planner.locate(data);
  if (from.slot != state.slot || !same_strides(data->type.shape, from.strides, state.strides)) {
    if (from.slot.storage == state.slot.storage) planner.detach(data);
    planner.prepare_to_write(state.slot);
    planner.copy(data->type.shape, planner.locate(data), state);
  }
  for (const mil::ValuePtr& result : op.results) planner.define(result, state);
}

}  // namespace

void mark_state_updates(mil::Block& block) {
  // Going backwards: the value that each state is next set to, with no access in between.
  std::unordered_map<const mil::Value*, const mil::Value*> next_content;
  std::unordered_map<const mil::Value*, mil::ValuePtr> bound_for;
  std::unordered_map<const mil::Value*, int> reads;
  for (const mil::ValuePtr& value : block.results) ++reads[value.get()];
  const auto expect = [&](const mil::ValuePtr& state, const mil::ValuePtr& value) {
    next_content[state.get()] = value.get();
    bound_for[value.get()] = state;
  };
  for (auto op = block.ops.rbegin(); op != block.ops.rend(); ++op) {
    mil::for_each_operand(*op, [&](const mil::ValuePtr& value) {
      if (value->constant) return;
      ++reads[value.get()];
      if (value->type.is_state()) next_content.erase(value.get());
    });
    for (mil::Block& inner : op->blocks) mark_state_updates(inner);
    if (mil::has_trait(*op, mil::Trait::WritesState)) expect(written_state(*op), written_data(*op));
    const bool updates = op->kind == "slice_update" || mil::is_replacing_scatter(*op);
    if (!updates && op->kind != "cast") continue;

    const mil::Value* const result = op->results[0].get();
    const auto found = bound_for.find(result);
    if (found == bound_for.end()) continue;
    const mil::ValuePtr state = found->second;
    // Another reader of a wider value must not see it rounded to the state's type.
    const bool exact = result->type.dtype == state->type.dtype || reads[result] == 1;
    const mil::ValuePtr& old = mil::updated_operand(*op);
    const bool converts = is_float(old->type.dtype) != is_float(result->type.dtype) ||
                          (op->kind == "cast" && !is_float(result->type.dtype));
    if (next_content[state.get()] != result || !exact || converts) continue;
    expect(state, old);
    if (updates) op->set({"state", state});
  }
}

void add_state_kernels(KernelTable& table) {
  table["read_state"] = plan_read_state;
  table["write_state"] = table["coreml_update_state"] = plan_write_state;
}

}  // namespace aneext::backends::cpu
