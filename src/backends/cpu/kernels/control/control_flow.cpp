#include <utility>

#include "backends/cpu/kernels/control/variables.hpp"
#include "backends/cpu/kernels/registry.hpp"
#include "backends/cpu/plan/planner.hpp"
#include "backends/loop_budget.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"
#include "mil/walk.hpp"

namespace aneext::backends::cpu {
namespace {

/// Keeps what the blocks read from outside as it is while they are planned, since they may run
/// any number of times. Give the result to `release_outer_values`.
std::vector<mil::ValuePtr> hold_outer_values(Planner& planner, const mil::Op& op) {
  std::vector<mil::ValuePtr> held;
  mil::for_each_operand(op, [&](const mil::ValuePtr& value) {
    if (value->constant || !planner.is_defined(value)) return;
    planner.hold(value, 1);
    held.push_back(value);
  });
  if (mil::writes_state(op)) {
    for (const mil::ValuePtr& value : held) {
      if (value->type.is_state()) planner.prepare_to_write(planner.locate(value).slot);
    }
  }
  return held;
}

void release_outer_values(Planner& planner, const std::vector<mil::ValuePtr>& held) {
  for (const mil::ValuePtr& value : held) planner.hold(value, -1);
}

void require_like_results(const mil::Op& op, const std::vector<mil::ValuePtr>& values) {
  for (std::size_t index = 0; index < values.size(); ++index) {
    const mil::Type& given = values[index]->type;
    const mil::Type& expected = op.results[index]->type;
    if (given.shape != expected.shape || given.kind != expected.kind ||
        given.elements != expected.elements) {
      fail("the CPU needs one fixed type for each value that it passes on, not ",
           mil::to_string(given), " and ", mil::to_string(expected));
    }
  }
}

std::vector<Strided> allocate_results(Planner& planner, const mil::Op& op) {
  std::vector<Strided> results;
  for (const mil::ValuePtr& value : op.results) {
    planner.define(value, results.emplace_back(allocate_variable(planner, value->type)));
  }
  return results;
}

/// Sets all the op's results at once, so a value may be a view of any of them.
void assign_results(Planner& planner, const mil::Op& op, const std::vector<mil::ValuePtr>& values,
                    const std::vector<Strided>& results) {
  require_like_results(op, values);
  std::vector<Strided> sources;
  for (std::size_t index = 0; index < values.size(); ++index) {
    const mil::Type& type = op.results[index]->type;
    Strided& source = sources.emplace_back(planner.locate(values[index]));
    const bool in_place = source.slot == results[index].slot &&
                          same_strides(type.shape, source.strides, results[index].strides);
    // The results were allocated in turn.
    if (!in_place && source.slot.storage >= results.front().slot.storage &&
        source.slot.storage <= results.back().slot.storage) {
      source = duplicate_variable(planner, type, source);
    }
  }
  for (std::size_t index = 0; index < values.size(); ++index) {
    copy_variable(planner, op.results[index]->type, sources[index], results[index]);
  }
}

void plan_cond(OpContext& context) {
  Planner& planner = context.planner();
  const mil::Op& op = context.op();
  const std::vector<mil::ValuePtr> held = hold_outer_values(planner, op);
  const Slot pred = context.input("pred");
  const std::vector<Strided> results = allocate_results(planner, op);
  const auto plan_branch = [&](const mil::Block& block) {
    return planner.plan_block(block, [&] { assign_results(planner, op, block.results, results); });
  };
  std::vector<LabeledThunk> yes = plan_branch(op.blocks[0]);
  std::vector<LabeledThunk> no = plan_branch(op.blocks[1]);
  release_outer_values(planner, held);
  context.emit([pred, yes = std::move(yes), no = std::move(no)](const Frame& frame) {
    run_thunks(*frame.at<std::int32_t>(pred) != 0 ? yes : no, frame);
  });
}

void plan_while_loop(OpContext& context) {
  Planner& planner = context.planner();
  const mil::Op& op = context.op();
  const mil::Block& condition = op.blocks[0];
  const mil::Block& body = op.blocks[1];
  const std::vector<mil::ValuePtr> held = hold_outer_values(planner, op);
  const std::vector<Strided> variables = allocate_results(planner, op);
  assign_results(planner, op, op.inputs("loop_vars"), variables);
  for (const mil::Block& block : op.blocks) {
    require_like_results(op, block.params);
    for (std::size_t index = 0; index < variables.size(); ++index) {
      planner.define(block.params[index], variables[index]);
      // The condition must leave the variables as they are; the body may use them up.
      planner.hold(block.params[index], &block == &condition ? 1 : 0);
      if (&block == &body) planner.mark_loop_variable(block.params[index]);
    }
  }

  Slot goes_on;
  std::vector<LabeledThunk> test =
      planner.plan_block(condition, [&] { goes_on = context.input(condition.results[0]); });
  std::vector<LabeledThunk> advance =
      planner.plan_block(body, [&] { assign_results(planner, op, body.results, variables); });
  release_outer_values(planner, held);
  context.add_work(INT32_MAX);
  context.emit([goes_on, test = std::move(test), advance = std::move(advance)](const Frame& frame) {
    for (std::int64_t done = 0;; ++done) {
      run_thunks(test, frame);
      if (*frame.at<std::int32_t>(goes_on) == 0) return;
      if (done == limits::kLoopIterations) {
        fail<InputError>("the loop passes the limit of ", done, " iterations");
      }
      frame.loops().spend(1);
      run_thunks(advance, frame);
    }
  });
}

}  // namespace

void add_control_flow_kernels(KernelTable& table) {
  table["cond"] = plan_cond;
  table["while_loop"] = plan_while_loop;
}

}  // namespace aneext::backends::cpu
