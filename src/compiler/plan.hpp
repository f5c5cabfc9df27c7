#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "backends/backend.hpp"
#include "compiler/precision/watches.hpp"
#include "core/chip.hpp"
#include "mil/ir.hpp"
#include "mil/ops/scatter.hpp"
#include "mil/ops/slice.hpp"

// The one description of a run: tensors, and the steps that read and write them. The compiler makes
// it, loading fills in what only a backend knows, and each request binds memory to it.
namespace aneext::compiler {

/// An index into `Plan::tensors`.
using TensorId = std::size_t;

/// One piece of storage with a static shape. At most one step writes it, unless it is a state.
/// A tensor at a port of an engine segment is fp16, unless the plan is verbatim.
struct PlanTensor {
  backends::Layout layout;  ///< In its own shape. Dense, until `fix_layout`.
  /// The rank-4 shape that every engine port gives it; empty if none reshapes it.
  Shape engine_shape = {};
  /// The engine holds the last axis as channels, because it is too long or too short for a row.
  bool last_axis_is_channels = false;
  bool is_written_in_place = false;  ///< A state that a CPU segment among others changes.
  /// Of an output that is an input with some elements replaced: that input. If a request gives both
  /// the same memory, a run writes only those elements.
  std::optional<TensorId> update_of = {};

  // Set by `fix_layout`.
  std::optional<backends::Layout> port = {};     ///< How a segment with fixed layouts sees it.
  const backends::Backend* allocator = nullptr;  ///< Null for ordinary memory.

  /// Lays the tensor over a port of `backend`. That never needs a copy, but the last stride need
  /// not be the size of an element.
  void fix_layout(const backends::Layout& fixed, const backends::Backend& backend);
};

struct PlanPort {
  std::string name;
  TensorId tensor = 0;
};

/// Copies between tensors of one shape, converting the dtype.
struct Copy {
  TensorId from = 0;
  TensorId to = 0;
  /// Only a softmax's mask reads it, so a finite value below fp16's range saturates.
  bool is_mask = false;
};

/// Writes `from` over a part of the state or output `to`, as `slice_update` or a scatter would.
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
  /// A scatter has these in place of the bounds.
  std::optional<TensorId> indices = {};
  mil::ScatterRule scatter = {};
  /// Of the first patch of an output: the input that it starts as.
  std::optional<TensorId> base = {};
};

/// If the position of one does not fit, none is written.
using Patches = std::vector<Patch>;

/// An op of the user's model.
struct SourceOp {
  std::string kind;
  mil::Origin origin;
};

/// Ops that one backend runs in one dispatch.
struct Segment {
  Device device = Device::Cpu;  ///< What it is compiled for; an emulator can stand in.
  /// On the CPU its ports have the tensors' own types, and it may have state parameters. On the
  /// engine they are fp16 in `engine_shape`, named in00, in01... and out00, out01..., so that the
  /// alphabetical order is the declared one; there is at least one of each, and no state.
  mil::Function function = {};
  std::vector<TensorId> inputs = {};   ///< One for each of the function's parameters.
  std::vector<TensorId> outputs = {};  ///< One for each of its results; no tensor comes twice.
  /// Of an engine segment: the same work as a CPU segment's function over the same tensors, for
  /// when the engine fails on `function` and no op is to blame.
  mil::Function fallback = {};
  std::vector<SourceOp> ops = {};
  std::string reason = {};  ///< Why it runs where it does.

  // Set by loading, which takes both functions away.
  const backends::Backend* backend = nullptr;
  std::shared_ptr<backends::Executable> executable = {};
  bool fixed_layouts = false;  ///< It is bound to each tensor's `port`.
};

using Step = std::variant<Copy, Segment, Patches>;

/// Where a run leaves the extremes of a watched value.
struct PlanWatch {
  Watch::Kind kind = Watch::Kind::Inner;
  bool has_low = true;
  std::optional<mil::Magnitudes> planned = {};
  std::optional<TensorId> extremes = {};   ///< None if the CPU must read `source` for them.
  std::int64_t channel = 0;                ///< Of the highest element, which the lowest follows.
  std::optional<TensorId> source = {};     ///< An input or a state, before it is rounded to fp16.
  std::optional<std::size_t> output = {};  ///< That which `source` is the whole of.
};

struct GuardPlan {
  std::vector<PlanWatch> watches = {};
  std::vector<Risk> risks = {};
  /// It has an op such as softmax, whose error grows with the size of its operand.
  bool minds_growth = false;
  /// It has an activation's table, whose error does not shrink with its operand.
  bool minds_shrinking = false;
  /// The least of `Watches::room`. None unless the plan's samples vouch for all its values.
  std::optional<double> room = {};
};

struct Plan {
  std::vector<PlanTensor> tensors = {};
  /// In declared order, with the declared types. No tensor is in two of these places.
  std::vector<PlanPort> inputs = {};
  std::vector<PlanPort> outputs = {};
  std::vector<PlanPort> states = {};
  std::vector<PlanPort> parameters = {};

  /// Copies to the engine's fp16, the segments, copies from it to the outputs, and then the writes
  /// to states. A state is a plain input of an engine segment, which gives its next content or, as
  /// for a KV cache, just the slices that change. The same goes for a cache that is an input and an
  /// output.
  std::vector<Step> steps = {};

  std::optional<GuardPlan> guard = {};

  /// Its steps of that kind, in order.
  std::vector<Segment*> segments();
};

struct PlanOptions {
  /// The engine to compile for, real or emulated. Without one, the plan is one CPU segment.
  std::optional<Chip> chip = {};
  std::string cpu_reason = "the CPU was asked for";  ///< That segment's reason.
  bool verbatim = false;  ///< The plan is one segment, which is the function unchanged.
  bool guard = false;
};

class Compilation;

/// One segment, which is a result of `specialize` as it stands: on the engine if that is to be
/// verbatim, and otherwise on the CPU. Throws `CompileError`, naming the op, if a shape is free.
Plan make_plan(mil::Function function, const PlanOptions& options);

/// A segment for each cluster, in their order.
Plan make_plan(const Compilation& compilation);

}  // namespace aneext::compiler
