#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "backends/backend.hpp"
#include "backends/cpu/kernel.hpp"
#include "backends/cpu/plan/constants.hpp"
#include "backends/cpu/plan/schedule.hpp"
#include "backends/cpu/plan/storages.hpp"
#include "core/pointer_map.hpp"

namespace aneext::backends::cpu {

struct PlannerOptions {
  const KernelTable* kernels;
  int threads;
  std::shared_ptr<transforms::ConstantPool> constants;
  std::shared_ptr<ScratchPool> scratch = std::make_shared<ScratchPool>();
};

/// Turns a block into thunks, op by op. It knows where each value lies, and copies one only when a
/// kernel cannot read it there.
class Planner {
 public:
  explicit Planner(const PlannerOptions& options)
      : options_(options), constants_(*options.constants) {}

  /// The outputs are dense. An input has strides that are multiples of its element.
  Schedule plan(const mil::Block& body, const std::vector<Layout>& inputs,
                const std::vector<Layout>& outputs);

  /// Plans a block of the current op, whose parameters are defined. `finish` adds the last thunks,
  /// while the block's values are still in scope.
  std::vector<LabeledThunk> plan_block(const mil::Block& block,
                                       const std::function<void()>& finish);

  const PlannerOptions& options() const { return options_; }
  const Constants& constants() const { return constants_; }
  Storages& storages() { return storages_; }

  /// Where a value lies, in whatever dtype it is stored. This is no use of its memory.
  Strided locate(const mil::ValuePtr& value);
  void define(const mil::ValuePtr& value, Strided tensor);

  /// The value in its working type and dense in `order`: itself, or a copy that later ops share.
  Strided dense(const mil::ValuePtr& value, const AxisOrder& order = {});
  bool lies_in(const mil::ValuePtr& value, const AxisOrder& order);

  /// New memory for a tensor in its working type.
  Strided allocate(const mil::Type& type, const AxisOrder& order = {});

  /// New memory for a result of the current op, or what it was already given.
  Strided result(const mil::ValuePtr& value, const AxisOrder& order = {});

  /// The results of the current op that `result` gave memory, as opposed to views.
  const std::vector<mil::ValuePtr>& allocated_results() const { return current_.allocated; }

  /// As `result`, but stored as fp16 if it is an fp16 output, which a run would convert anyway.
  Strided result_as_output(const mil::ValuePtr& value, const AxisOrder& order);

  /// Adds a thunk that copies and converts, unless it finds the elements already there.
  void copy(const Shape& shape, const Strided& from, const Strided& to);

  void emit(Thunk thunk);
  /// A thunk will read a constant, or a `compressed` one, where it is stored and through no slot.
  void read_in_runs(const mil::ValuePtr& value);
  void add_work(std::int64_t operations) { work_ += static_cast<double>(operations); }

  /// Whether anything after the current op reads the value.
  bool needed_later(const mil::ValuePtr& value) const;

  /// Makes the value count as needed until the matching call with -1.
  void hold(const mil::ValuePtr& value, int change) { pending_reads_[value.get()] += change; }
  void count_reads(const mil::Op& op, int change);
  bool is_defined(const mil::ValuePtr& value) const { return placed_.contains(value); }

  /// For a parameter of a loop's body, before that is planned. If only one op reads it, it has no
  /// views, and that op may leave its result in the loop's variable.
  void mark_loop_variable(const mil::ValuePtr& value) {
    if (pending_reads_[value.get()] == 1) read_once_.insert(value.get());
  }
  bool may_overwrite(const mil::ValuePtr& value) const {
    return read_once_.contains(value.get()) && !needed_later(value);
  }

  /// Moves a value into memory of its own.
  void detach(const mil::ValuePtr& value);

  /// Detaches the values that lie in a state and are needed later, so that it can be written.
  void prepare_to_write(Slot state);

 private:
  struct Placed {
    Strided tensor;
    std::vector<Strided> copies = {};
  };
  struct Current {
    const mil::Op* op = nullptr;
    std::shared_ptr<const OpLabel> label = {};
    std::vector<mil::ValuePtr> allocated = {};
  };

  void plan_ops(const mil::Block& block);
  void plan_op(const mil::Op& op);
  void write_outputs(const mil::Block& body, const std::vector<Layout>& outputs);
  Placed& place(const mil::ValuePtr& value);
  Strided place_constant(const mil::ValuePtr& value);
  Strided copy_at_load(const Shape& shape, const Strided& from, Strided to);
  Slot add_constant(const mil::ValuePtr& source, const std::shared_ptr<const Bytes>& bytes);

  PlannerOptions options_;
  Constants constants_;
  Storages storages_;
  Schedule schedule_;
  Current current_;
  double work_ = 0;  ///< Roughly, in multiply-adds.
  std::unordered_map<mil::ValuePtr, Placed> placed_;
  std::unordered_set<const mil::Value*> half_outputs_;
  std::unordered_set<const mil::Value*> read_once_;
  std::vector<mil::ValuePtr> copied_;  ///< The owners of the copies made in runs, in order.
  PointerMap<mil::Value, std::int64_t> pending_reads_;
  std::unordered_map<std::uint32_t, std::vector<mil::ValuePtr>> state_views_;
  std::unordered_map<std::uint32_t, mil::ValuePtr> constant_sources_;
};

}  // namespace aneext::backends::cpu
