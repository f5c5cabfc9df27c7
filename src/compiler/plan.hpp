#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "backends/layout.hpp"
#include "core/chip.hpp"
#include "mil/ir.hpp"
#include "mil/ops/slice.hpp"

// What the compiler hands to the runtime: tensors, and the steps that read and write them.
namespace aneext::compiler {

/// An index into `Plan::tensors`.
using TensorId = std::size_t;

/// One piece of storage with a static shape. At most one step writes it, unless it is a state.
/// A tensor at a port of an engine segment is always fp16, and is a surface.
struct PlanTensor {
  DType dtype = DType::Float32;
  Shape shape = {};
  /// The rank-4 shape that every engine port gives it; empty if no engine segment touches it.
  Shape engine_shape = {};
  /// The engine holds the last axis as channels, because it is too long to be a row.
  bool last_axis_is_channels = false;
};

/// The layout of `tensor`, in its own shape, over a surface that has the layout `port`. No copy is
/// ever needed, but the result's last stride need not be the size of an element.
backends::Layout logical_layout(const PlanTensor& tensor, const backends::Layout& port);

struct NamedTensor {
  std::string name;
  TensorId tensor = 0;
  mil::ConstantPtr initial = {};  ///< Of a parameter.
};

/// Copies between tensors of one shape, converting the dtype. This is not a segment.
struct Copy {
  TensorId from = 0;
  TensorId to = 0;
  /// It is bounded before it is used, so a value below fp16's range may become -inf.
  bool is_mask = false;
};

/// Writes `from` over a slice of the state `to`, as `slice_update` would. This is not a segment.
struct Patch {
  /// An index for each axis: known, or in an int32 tensor.
  struct Bound {
    Shape fixed = {};
    std::optional<TensorId> tensor = {};
  };

  TensorId from = 0;
  TensorId to = 0;
  Bound begin = {};
  Bound end = {};
  std::vector<mil::SliceRule> rules = {};
};

enum class Device : std::uint8_t { Cpu, Engine };

/// An op of the user's model.
struct SourceOp {
  std::string kind;
  mil::Origin origin;
};

struct Segment {
  Device device = Device::Cpu;
  /// On the CPU its ports have the tensors' own types, and it may have state parameters. On the
  /// engine they are fp16 in `engine_shape`, named in00, in01... and out00, out01..., so that the
  /// alphabetical order is the declared one; there is at least one of each, and no state.
  mil::Function function = {};
  std::vector<TensorId> inputs = {};   ///< One for each of the function's parameters.
  std::vector<TensorId> outputs = {};  ///< One for each of its results; no tensor comes twice.
  /// Of an engine segment: the same work as a CPU segment's function over the same tensors, for
  /// when Apple's compiler refuses `function`.
  mil::Function fallback = {};
  std::vector<SourceOp> ops = {};
  std::string reason = {};  ///< Why it runs where it does.
};

/// A run is: the copies of `before`, the segments, the copies of `after` and the `patches`, in
/// order.
struct Plan {
  std::vector<PlanTensor> tensors = {};
  /// In declared order, with the declared types. No tensor is in two of these places.
  std::vector<NamedTensor> inputs = {};
  std::vector<NamedTensor> outputs = {};
  std::vector<NamedTensor> states = {};
  std::vector<NamedTensor> parameters = {};

  /// From inputs, states and parameters that are not fp16 to the surfaces that the engine reads.
  /// One from a parameter need only run when the parameter changes.
  std::vector<Copy> before = {};
  std::vector<Segment> segments = {};
  /// A state that the engine uses is a plain input of its segments. Where a run only replaces
  /// slices of it, as of a KV cache, the segments give just those.
  std::vector<Patch> patches = {};
  /// From surfaces to the outputs that are not fp16; then to the states that are replaced whole.
  std::vector<Copy> after = {};
};

struct PlanOptions {
  /// The engine to compile for, real or emulated. Without one, the plan is one CPU segment.
  std::optional<Chip> chip = {};
  std::string cpu_reason = "the CPU was asked for";  ///< That segment's reason.
};

/// Legalises and partitions a result of `specialize`. Throws `CompileError`, naming the op, if a
/// shape is still free.
Plan make_plan(const mil::Function& function, const PlanOptions& options = {});

}  // namespace aneext::compiler
