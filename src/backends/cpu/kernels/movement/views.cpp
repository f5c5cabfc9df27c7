// Ops that only change how their operand's elements are addressed.

#include <utility>

#include "backends/cpu/kernels/control/variables.hpp"
#include "backends/cpu/kernels/registry.hpp"
#include "backends/cpu/plan/planner.hpp"
#include "backends/cpu/plan/strides.hpp"
#include "mil/ops/axes.hpp"

namespace aneext::backends::cpu {
namespace {

void plan_reshape(OpContext& context) { context.alias(0, context.op().input("x")); }

void plan_identity(OpContext& context) {
  const mil::ValuePtr& x = context.op().input("x");
  if (x->type.is_tensor()) return context.alias(0, x);
  // Lists are written in place, so no two may share memory.
  Planner& planner = context.planner();
  planner.define(context.op().results[0], duplicate_variable(planner, x->type, planner.locate(x)));
}

void plan_transpose(OpContext& context) {
  const mil::Op& op = context.op();
  Strided tensor = context.planner().locate(op.input("x"));
  Shape strides;
  for (const std::int64_t axis : op.integers("perm")) {
    strides.push_back(tensor.strides[normalize_axis(axis, tensor.strides.size())]);
  }
  tensor.strides = std::move(strides);
  context.planner().define(op.results[0], std::move(tensor));
}

void plan_reverse(OpContext& context) {
  const mil::Op& op = context.op();
  Strided tensor = context.planner().locate(op.input("x"));
  for (const std::size_t axis : mil::named_axes(op)) {
    tensor = advanced(std::move(tensor), axis, op.shape("x")[axis] - 1);
    tensor.strides[axis] *= -1;
  }
  context.planner().define(op.results[0], std::move(tensor));
}

void plan_split(OpContext& context) {
  const mil::Op& op = context.op();
  const std::size_t axis = mil::axis_of(op);
  Strided tensor = context.planner().locate(op.input("x"));
  for (const mil::ValuePtr& piece : op.results) {
    context.planner().define(piece, tensor);
    tensor = advanced(std::move(tensor), axis, piece->type.shape[axis]);
  }
}

void plan_tile(OpContext& context) {
  Planner& planner = context.planner();
  const mil::Op& op = context.op();
  const Shape& shape = op.shape("x");
  const Shape& tiled = context.output_shape();
  Strided from = planner.locate(op.input("x"));
  bool broadcasts = true;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    broadcasts = broadcasts && (shape[axis] == 1 || shape[axis] == tiled[axis]);
  }
  if (broadcasts) {
    from.strides = broadcast_strides(shape, from.strides, shape.size());
    return planner.define(op.results[0], std::move(from));
  }
  // Each axis becomes two, of which the outer counts the repeats.
  Strided to = planner.result(op.results[0]);
  const Shape from_strides = std::exchange(from.strides, {});
  const Shape to_strides = std::exchange(to.strides, {});
  Shape sizes;
  const auto add_axis = [&](std::int64_t size, std::int64_t from_stride, std::int64_t to_stride) {
    if (size == 1) return;
    sizes.push_back(size);
    from.strides.push_back(from_stride);
    to.strides.push_back(to_stride);
  };
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    add_axis(tiled[axis] / shape[axis], 0, to_strides[axis] * shape[axis]);
    add_axis(shape[axis], from_strides[axis], to_strides[axis]);
  }
  planner.copy(sizes, from, to);
}

}  // namespace

void add_view_kernels(KernelTable& table) {
  for (const char* kind : {"expand_dims", "flatten2d", "reshape", "reshape_like", "squeeze"}) {
    table[kind] = plan_reshape;
  }
  table["identity"] = plan_identity;
  table["transpose"] = plan_transpose;
  table["reverse"] = plan_reverse;
  table["split"] = plan_split;
  table["tile"] = plan_tile;
}

}  // namespace aneext::backends::cpu
