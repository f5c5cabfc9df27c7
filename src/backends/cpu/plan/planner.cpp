#include "backends/cpu/plan/planner.hpp"

#include <algorithm>
#include <utility>

#include "core/dtype.hpp"
#include "core/text.hpp"
#include "mil/op_table.hpp"
#include "mil/walk.hpp"

namespace aneext::backends::cpu {
namespace {

// In multiply-adds, of which a core does some tens in a nanosecond.
constexpr double kThunkWork = 1'000;
constexpr double kElementWork = 8;
constexpr double kBriefWork = 400'000;

/// A run keeps the bits of a uint32 in an int32.
DType port_storage_type(DType dtype) { return dtype == DType::UInt32 ? DType::Int32 : dtype; }

Strided port_tensor(Slot slot, const Layout& layout) {
  Strided tensor{slot, layout.strides, port_storage_type(layout.dtype)};
  for (std::int64_t& stride : tensor.strides) stride /= bit_width(layout.dtype) / 8;
  return tensor;
}

bool is_empty_tensor(const mil::ValuePtr& value) {
  return value->type.is_tensor() && element_count(value->type.shape) == 0;
}

/// An op that is only declared to give nothing has yet to check that.
bool has_nothing_to_do(const mil::Op& op) {
  return !op.results.empty() && std::ranges::all_of(op.results, is_empty_tensor) &&
         !mil::writes_state(op) &&
         !(op.blocks.empty() && mil::has_trait(op, mil::Trait::ChecksShape));
}

}  // namespace

std::string OpLabel::describe() const {
  return kind == "output" ? "writing the outputs"
                          : mil::Op{.kind = kind, .origin = origin}.describe();
}

void run_thunks(const std::vector<LabeledThunk>& thunks, const Frame& frame) {
  auto thunk = thunks.begin();
  try {
    for (; thunk != thunks.end(); ++thunk) thunk->run(frame);
  } catch (const InputError& error) {
    fail<InputError>(thunk->op->describe(), ": ", error.what());
  }
}

Schedule Planner::plan(const mil::Block& body, const std::vector<Layout>& inputs,
                       const std::vector<Layout>& outputs) {
  pending_reads_.reserve(body.ops.size() + body.params.size());
  placed_.reserve(2 * body.ops.size());
  for (const mil::ValuePtr& value : body.results) hold(value, 1);
  mil::for_each_op(body, [&](const mil::Op& op) {
    for (const mil::ValuePtr& value : op.results) hold(value, 0);
    count_reads(op, 1);
    for (const mil::Block& block : op.blocks) {
      for (const mil::ValuePtr& value : block.results) hold(value, 1);
    }
  });
  for (std::size_t port = 0; port < inputs.size(); ++port) {
    const mil::ValuePtr& value = body.params[port];
    const auto kind = value->type.is_state() ? Storage::Kind::State : Storage::Kind::Input;
    define(value,
           port_tensor(storages_.add({kind, static_cast<std::int64_t>(port)}), inputs[port]));
  }
  for (std::size_t port = 0; port < outputs.size(); ++port) {
    const mil::ValuePtr& value = body.results[port];
    if (outputs[port].dtype == DType::Float16) half_outputs_.insert(value.get());
  }
  schedule_.thunks.reserve(body.ops.size());
  plan_ops(body);
  write_outputs(body, outputs);
  storages_.lay_out(schedule_, options_.scratch);
  schedule_.brief = work_ < kBriefWork;
  schedule_.threads = schedule_.brief ? 1 : options_.threads;
  return std::move(schedule_);
}

void Planner::write_outputs(const mil::Block& body, const std::vector<Layout>& outputs) {
  current_.label = std::make_shared<const OpLabel>(OpLabel{"output"});
  storages_.begin_op();
  for (std::size_t port = 0; port < outputs.size(); ++port) {
    const Layout& layout = outputs[port];
    const Strided from = locate(body.results[port]);
    Strided to = port_tensor({}, layout);
    storages_.use(from.slot);
    if (from.dtype == to.dtype && same_strides(layout.shape, from.strides, to.strides) &&
        storages_.move_to_output(from.slot, static_cast<std::int64_t>(layout.size), port)) {
      continue;
    }
    to.slot = storages_.add({Storage::Kind::Output, static_cast<std::int64_t>(port)});
    copy(layout.shape, from, to);
  }
  storages_.end_op();
}

void Planner::plan_ops(const mil::Block& block) {
  for (const mil::Op& op : block.ops) {
    count_reads(op, -1);
    try {
      if (!constants_.defer(op)) plan_op(op);
    } catch (const CompileError& error) {
      fail(op.describe(), ": ", error.what());
    } catch (const InputError& error) {
      fail(op.describe(), ": ", error.what());
    }
  }
}

void Planner::plan_op(const mil::Op& op) {
  Current outer = std::exchange(current_, {&op});
  storages_.begin_op();
  if (!has_nothing_to_do(op)) {
    const auto kernel = options_.kernels->find(op.kind);
    if (kernel == options_.kernels->end()) fail("the CPU has no kernel for this op");
    OpContext context(*this, op);
    kernel->second(context);
  }
  for (const mil::ValuePtr& value : op.results) {
    if (is_empty_tensor(value) && !is_defined(value)) result(value);
  }
  storages_.end_op();
  current_ = std::move(outer);
}

std::vector<LabeledThunk> Planner::plan_block(const mil::Block& block,
                                              const std::function<void()>& finish) {
  std::vector<LabeledThunk> outer = std::exchange(schedule_.thunks, {});
  const std::size_t copies = copied_.size();
  plan_ops(block);
  finish();
  for (const mil::ValuePtr& value : block.results) hold(value, -1);
  // The block may not run, so nothing after it can rely on its copies.
  for (; copied_.size() > copies; copied_.pop_back()) placed_.at(copied_.back()).copies.pop_back();
  return std::exchange(schedule_.thunks, std::move(outer));
}

void Planner::emit(Thunk thunk) {
  if (!current_.label) {
    current_.label =
        std::make_shared<const OpLabel>(OpLabel{current_.op->kind, current_.op->origin});
    const auto count = [&](const mil::ValuePtr& value) {
      work_ += kElementWork * static_cast<double>(element_count(value->type.shape));
    };
    mil::for_each_operand(*current_.op, count);
    std::ranges::for_each(current_.op->results, count);
  }
  work_ += kThunkWork;
  schedule_.thunks.push_back({std::move(thunk), current_.label});
}

void Planner::count_reads(const mil::Op& op, int change) {
  for (const mil::Argument& argument : op.args) {
    for (const mil::ValuePtr& value : argument.values) {
      if (!value->constant) hold(value, change);
    }
  }
}

bool Planner::needed_later(const mil::ValuePtr& value) const {
  const std::int64_t* reads = pending_reads_.find(value.get());
  return reads == nullptr || *reads > 0;
}

}  // namespace aneext::backends::cpu
