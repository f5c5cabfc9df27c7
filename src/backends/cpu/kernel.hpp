#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "backends/cpu/frame.hpp"
#include "core/shape.hpp"
#include "mil/ir.hpp"

// A kernel is called once, when a program is planned. It asks for slots and emits thunks:
//
//     void plan_negate(OpContext& context) {
//       const Slot x = context.input("x");
//       const Slot y = context.output();
//       const std::int64_t count = element_count(context.output_shape());
//       context.emit([=](const Frame& frame) {
//         for (std::int64_t i = 0; i < count; ++i) frame.at(y)[i] = -frame.at(x)[i];
//       });
//     }
//
// Every element in a run has four bytes: `float` for the float types, and `int32_t` for the integer
// types and bool (0 or 1). The op is well typed, with its defaults filled in and its shapes fixed.
// An operand can be empty. An op whose results are all empty reaches its kernel only if it writes a
// state, or is a slice or a `non_zero`.
namespace aneext::backends::cpu {

class Planner;

/// The order of a dense tensor's axes in memory, outermost first: {0, 2, 3, 1} is channels-last.
/// Empty means row-major.
using AxisOrder = std::vector<std::int64_t>;

/// A tensor where it lies. Transposes, slices, broadcasts and most reshapes only make a new one.
struct Strided {
  Slot slot;                     ///< The element of index (0, ..., 0).
  Shape strides;                 ///< In elements; any can be zero or negative.
  DType dtype = DType::Float32;  ///< As stored.
};

/// What a kernel can read in place. A tensor that lies otherwise is first copied.
struct Accept {
  bool any_last_stride = true;  ///< Otherwise the last axis has stride 1.
  bool half = false;  ///< Elements stored as fp16, as those of a state or a weight can be.
};

class OpContext {
 public:
  OpContext(Planner& planner, const mil::Op& op) : planner_(planner), op_(op) {}

  const mil::Op& op() const { return op_; }
  const Shape& output_shape(std::size_t index = 0) const { return op_.results[index]->type.shape; }
  DType output_dtype(std::size_t index = 0) const { return op_.results[index]->type.dtype; }

  /// The most workers that a thunk can have.
  int threads() const;

  /// An operand, dense in `order`; it is copied only if it lies otherwise. A constant is expanded
  /// and widened once, at load. By name, an absent argument gives the null slot.
  Slot input(std::string_view name, const AxisOrder& order = {});
  Slot input(const mil::ValuePtr& value, const AxisOrder& order = {});

  /// An operand as it lies.
  Strided view(std::string_view name, Accept accept = {});
  Strided view(const mil::ValuePtr& value, Accept accept = {});

  /// Whether an operand already lies dense in `order`.
  bool lies_in(const mil::ValuePtr& value, const AxisOrder& order) const;

  /// A result, dense in the order that suits the kernel: an op that needs another gets a copy, and
  /// elementwise ops keep it. It overlaps no operand, and starts with any content.
  Slot output(std::size_t index = 0, const AxisOrder& order = {});

  /// Lets a result take over the memory of a dense operand of its size, if nothing else needs that.
  void allow_in_place(Slot output, Slot input);

  /// Makes result `index` the elements of `source`, in row-major order, at no cost where possible.
  void alias(std::size_t index, const mil::ValuePtr& source);

  /// Memory, of any content, for the thunks of this op alone.
  Slot scratch(std::size_t bytes);
  WorkerSlot worker_scratch(std::size_t bytes);

  /// Whether an operand is known at load: a constant, or the result of a `constexpr_*` op.
  bool is_constant(const mil::ValuePtr& value) const;

  /// The `constexpr_*` op that makes an operand, with constants for all its arguments, or null.
  /// Such an operand is never expanded unless a kernel asks for its elements.
  const mil::Op* compressed(const mil::ValuePtr& value) const;

  /// The elements of an operand that `is_constant`, in its own dtype. A compressed one is expanded
  /// by each call, and not kept. A thunk that reads them must tell `Planner::read_in_runs`.
  mil::ConstantPtr constant(const mil::ValuePtr& value) const;

  /// What `make` derives from constant operands, such as a packed weight. It is made once for these
  /// operands and this `tag`, which must tell apart all else that it depends on, and is shared by
  /// the programs of one weight cache. The pages of mapped operands are then released.
  template <class Make>
  auto cached(const std::vector<mil::ValuePtr>& operands, std::string_view tag, Make make) {
    using Made = decltype(make());
    return std::static_pointer_cast<const Made>(cached_erased(
        operands, tag, [&] { return std::shared_ptr<const void>(new Made(make())); }));
  }

  /// Adds a thunk. Ask for its slots first: doing so can add the copies that it needs.
  void emit(Thunk thunk);

  /// Tells the plan of work beyond a pass over the operands and results, in multiply-adds.
  void add_work(std::int64_t operations);

  /// For the kernels of views, states and control flow.
  Planner& planner() const { return planner_; }

 private:
  std::shared_ptr<const void> cached_erased(
      const std::vector<mil::ValuePtr>& operands, std::string_view tag,
      const std::function<std::shared_ptr<const void>()>& make);

  Planner& planner_;
  const mil::Op& op_;
};

/// Throws `CompileError`, with the cause alone, for an op that it cannot run.
using Kernel = void (*)(OpContext&);

/// By op kind. Each family adds its own with a function that registry.cpp calls.
using KernelTable = std::unordered_map<std::string_view, Kernel>;

}  // namespace aneext::backends::cpu
