#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "compiler/lower/lowering.hpp"
#include "mil/ops/axes.hpp"
#include "mil/ops/slice.hpp"

namespace aneext::compiler {
namespace {

// Every reshaping op becomes `reshape`; layout assignment then removes most of those.
Values lower_reshape(Lowering& engine, const Op& op) {
  const Shape shape = !op.results.empty() ? shape_of(op.results[0])
                      : op.has("shape")   ? op.integers("shape")
                                          : Shape{};
  if (shape == op.shape("x")) return {op.input("x")};
  if (shape.empty()) return {engine.native("squeeze", {{"x", op.input("x")}})};
  return {engine.native("reshape", {{"x", op.input("x")}, {"shape", mil::ints_value(shape)}})};
}

Values lower_slice(Lowering& engine, const Op& op) {
  if (op.results.empty()) return keep_native(engine, op);
  if (op.known("begin") == nullptr || op.known(op.has("end") ? "end" : "size") == nullptr) {
    refuse(Rule::StaticShapes, "its bounds are known only at run time");
  }
  const std::vector<mil::AxisSlice> slices = mil::slice_axes(op);
  Shape begin(slices.size(), 0);
  Shape size = op.shape("x");
  for (std::size_t axis = 0; axis < slices.size(); ++axis) {
    if (slices[axis].stride != 1) continue;
    begin[axis] = slices[axis].begin;
    size[axis] = slices[axis].count;
  }
  ValuePtr x = engine.slice(op.input("x"), begin, size);
  for (std::size_t axis = 0; axis < slices.size(); ++axis) {
    if (slices[axis].stride == 1) continue;
    engine.note(Rule::Movement, "a strided slice becomes a reshape and a plain slice");
    x = engine.sample(x, axis, slices[axis].begin, slices[axis].count, slices[axis].stride);
  }
  return {engine.reshape(x, shape_of(op.results[0]))};
}

// `x` with `update` in place of its part, which spans the axes before `axis` whole.
ValuePtr splice(Lowering& engine, const ValuePtr& x, const ValuePtr& update,
                const std::vector<mil::AxisSlice>& slices, std::size_t axis) {
  if (axis == slices.size()) return update;
  const std::int64_t begin = slices[axis].begin;
  const std::int64_t end = begin + slices[axis].count;
  Values parts;
  if (begin > 0) parts.push_back(engine.slice(x, axis, 0, begin));
  parts.push_back(
      splice(engine, engine.slice(x, axis, begin, end - begin), update, slices, axis + 1));
  if (end < shape_of(x)[axis]) parts.push_back(engine.slice(x, axis, end, shape_of(x)[axis] - end));
  return engine.concat(parts, axis);
}

Values lower_slice_update(Lowering& engine, const Op& op) {
  if (op.known("begin") == nullptr || op.known("end") == nullptr) {
    refuse(Rule::StaticShapes, "its bounds are known only at run time");
  }
  const std::vector<mil::AxisSlice> slices = mil::slice_axes(op);
  Shape shape;
  for (const mil::AxisSlice& slice : slices) {
    if (slice.stride != 1) refuse(Rule::MissingOps, "the engine has no strided update");
    shape.push_back(slice.count);
  }
  return {splice(engine, op.input("x"), engine.reshape(op.input("update"), shape), slices, 0)};
}

Values lower_split(Lowering& engine, const Op& op) {
  const std::size_t axis = mil::axis_of(op);
  Values parts;
  std::int64_t begin = 0;
  for (const ValuePtr& result : op.results) {
    parts.push_back(engine.slice(op.input("x"), axis, begin, shape_of(result)[axis]));
    begin += shape_of(result)[axis];
  }
  return parts;
}

ValuePtr stack_along(Lowering& engine, Values values, std::size_t axis) {
  for (ValuePtr& value : values) value = engine.reshape(value, with_axis(shape_of(value), axis, 1));
  return engine.concat(values, axis);
}

Values lower_stack(Lowering& engine, const Op& op) {
  return {stack_along(engine, op.inputs("values"),
                      normalize_axis(op.integer("axis"), rank_of(op.results[0])))};
}

Values lower_concat(Lowering& engine, const Op& op) {
  const Values& values = op.inputs("values");
  if (values.size() == 1 && rank_of(values[0]) > 0) return values;
  if (rank_of(values[0]) == 0) return {stack_along(engine, values, 0)};
  const std::size_t axis = normalize_axis(op.integer("axis"), rank_of(values[0]));
  if (op.flag("interleave")) {
    return {engine.reshape(stack_along(engine, values, axis + 1), shape_of(op.results[0]))};
  }
  if (values.size() <= kEngineBranches) return keep_native(engine, op);
  engine.note(Rule::SlowCompiles,
              "its operands are joined a few at a time, since many at once compile slowly");
  Values groups;
  for (auto first = values.begin(); first != values.end();) {
    const auto last = first + std::min<std::ptrdiff_t>(kEngineBranches, values.end() - first);
    groups.push_back(engine.concat(Values(first, last), axis));
    first = last;
  }
  return {engine.concat(groups, axis)};
}

Values lower_pad(Lowering& engine, const Op& op) {
  const Shape amounts = mil::pad_amounts(op);
  const std::string& mode = op.text("mode");
  if (mode == "constant") {
    Op padding = op;
    padding.set({"pad", mil::ints_value(amounts)});
    return {engine.native(padding)};
  }
  engine.note(Rule::Resizing, "the padding is made of slices, which every chip has");
  ValuePtr x = op.input("x");
  for (std::size_t axis = 0; axis < rank_of(x); ++axis) {
    const std::int64_t length = shape_of(x)[axis];
    const auto margin = [&](std::int64_t count, bool after) {
      if (mode == "reflect") {
        return engine.reverse(engine.slice(x, axis, after ? length - 1 - count : 1, count), axis);
      }
      Shape shape = shape_of(x);
      shape[axis] = count;
      return engine.broadcast(engine.slice(x, axis, after ? length - 1 : 0, 1), shape);
    };
    Values parts = {x};
    if (amounts[2 * axis] > 0) parts.insert(parts.begin(), margin(amounts[2 * axis], false));
    if (amounts[2 * axis + 1] > 0) parts.push_back(margin(amounts[2 * axis + 1], true));
    x = engine.concat(parts, axis);
  }
  return {x};
}

Values lower_tile(Lowering& engine, const Op& op) {
  const Shape reps = with_rank(op.integers("reps"), op.type("x").rank());
  const ValuePtr x = engine.reshape(op.input("x"), with_rank(op.shape("x"), reps.size()));
  return {engine.native("tile", {{"x", x}, {"reps", mil::ints_value(reps)}})};
}

Values lower_band_part(Lowering& engine, const Op& op) {
  const ValuePtr& x = op.input("x");
  const Shape matrix(shape_of(x).end() - 2, shape_of(x).end());
  Op band{op.kind, op.args};
  band.set({"x", engine.broadcast(engine.scalar(x, 1), matrix)});
  if (!engine.weights().defines_weights(band))
    refuse(Rule::MissingOps, "its band is known only at run time");
  return {engine.select(engine.emit(band.kind, band.args), x, engine.scalar(x, 0))};
}

}  // namespace

void add_movement_rewrites(EngineOps& table) {
  for (const char* kind : {"reshape", "expand_dims", "squeeze", "flatten2d", "identity"}) {
    table[kind] = {Rule::Movement, lower_reshape};
  }
  table["transpose"] = table["reverse"] = {Rule::Movement, keep_native};
  table["slice_by_size"] = table["slice_by_index"] = {Rule::Movement, lower_slice};
  table["split"] = {Rule::Movement, lower_split};
  table["stack"] = {Rule::Movement, lower_stack};
  table["concat"] = {Rule::Movement, lower_concat};
  table["pad"] = {Rule::Movement, lower_pad};
  table["tile"] = {Rule::Movement, lower_tile};
  table["slice_update"] = {Rule::Movement, lower_slice_update, "slices and a concat"};
  table["band_part"] = {Rule::MissingOps, lower_band_part, "a select under a constant mask"};
}

}  // namespace aneext::compiler
