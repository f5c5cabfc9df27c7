#include "mil/ops/schema.hpp"

namespace aneext::mil::ops {
namespace {

/// The narrowest type that covers both: free wherever they differ.
Type covering_type(Type a, const Type& b, std::string_view what) {
  if (a.kind != b.kind || a.dtype != b.dtype || a.rank() != b.rank() ||
      a.elements.size() != b.elements.size()) {
    fail(what, " differ: ", to_string(a), " and ", to_string(b));
  }
  for (std::size_t axis = 0; axis < a.rank(); ++axis) {
    if (a.shape[axis] != b.shape[axis]) a.shape[axis] = kFreeDim;
  }
  for (std::size_t i = 0; i < a.elements.size(); ++i) {
    a.elements[i] = covering_type(a.elements[i], b.elements[i], what);
  }
  if (a.length != b.length) a.length = kFreeDim;
  return a;
}

Types covering_types(const Values& a, const Values& b, std::string_view what) {
  if (a.size() != b.size()) fail(what, " differ in number: ", a.size(), " and ", b.size());
  Types types;
  for (std::size_t i = 0; i < a.size(); ++i)
    types.push_back(covering_type(a[i]->type, b[i]->type, what));
  return types;
}

void expect_bindable(const Values& values, const Block& block, std::string_view what) {
  if (values.size() != block.params.size()) {
    fail("there are ", values.size(), " ", what, " for a block of ", block.params.size(),
         " parameter(s)");
  }
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (!compatible(values[i]->type, block.params[i]->type)) {
      fail("one of the ", what, " is ", to_string(values[i]->type), ", but its block takes ",
           to_string(block.params[i]->type));
    }
  }
}

Types infer_cond(const Op& op) {
  for (const Block& block : op.blocks) expect_bindable({}, block, "arguments");
  return covering_types(op.blocks[0].results, op.blocks[1].results, "the results of the branches");
}

Types infer_while_loop(const Op& op) {
  const Values& initial = op.inputs("loop_vars");
  const Values& condition = op.blocks[0].results;
  const Values& next = op.blocks[1].results;
  if (condition.size() != 1 || !condition[0]->type.is_tensor() ||
      condition[0]->type.dtype != DType::Bool ||
      (is_static(condition[0]->type.shape) && element_count(condition[0]->type.shape) != 1)) {
    fail("the condition block must give a single bool");
  }
  for (const Block& block : op.blocks) {
    expect_bindable(initial, block, "loop variables");
    expect_bindable(next, block, "results of the body");
  }
  return covering_types(initial, next, "the loop variables and the results of the body");
}

// A dimension of the elements is a number, or the name of a free one.
Types infer_make_list(const Op& op) {
  Type element{dtype_argument(op, "dtype")};
  for (const ValuePtr& value : op.inputs("elem_shape")) {
    if (value->type.dtype == DType::String) {
      element.shape.push_back(kFreeDim);
      continue;
    }
    for (const std::int64_t dim : Op{op.kind, {{"elem_shape", value}}}.integers("elem_shape")) {
      if (dim < 0) fail("\"elem_shape\" has the negative dimension ", dim);
      element.shape.push_back(dim);
    }
  }
  const std::int64_t length = size_argument(op, "init_length", 0);
  return {{.kind = Type::Kind::List,
           .elements = {element},
           .length = op.flag("dynamic_length") ? kFreeDim : length}};
}

Types infer_list_read(const Op& op) { return op.type("ls").elements; }
Types infer_list_length(const Op&) { return {{DType::Int32}}; }

Types infer_list_gather(const Op& op) {
  Types types = infer_list_read(op);
  types[0].shape = with_axis(types[0].shape, 0, ranked(op, "indices", 1)[0]);
  return types;
}

Types infer_list_store(const Op& op) {
  const Type expected = (op.has("indices") ? infer_list_gather(op) : infer_list_read(op))[0];
  if (!compatible(op.type("value"), expected)) {
    fail("\"value\" must be ", to_string(expected), ", not ", to_string(op.type("value")));
  }
  return {op.type("ls")};
}

Type held_type(const Op& op, std::string_view state) {
  return {op.type(state).dtype, op.shape(state)};
}

void expect_storable(const Op& op, std::string_view value, std::string_view state) {
  expect_same_dtype(op, value, state);
  expect_shape(op, value, op.shape(state));
}

Types infer_read_state(const Op& op) { return {held_type(op, "input")}; }

Types infer_write_state(const Op& op) {
  expect_storable(op, "data", "input");
  return {};
}

Types infer_update_state(const Op& op) {
  expect_storable(op, "value", "state");
  return {held_type(op, "state")};
}

}  // namespace

void add_control_ops(Table& table) {
  table.add("cond", ControlFlow | ChecksShape | ValuesDecideShape, range::of_type,
            {scalar("pred", Bool, Condition)}, infer_cond);
  table.add("while_loop", ControlFlow | ChecksShape, range::of_type,
            {several("loop_vars", Any, Data)}, infer_while_loop);

  constexpr Parameter kList = data("ls", List);
  constexpr Parameter kIndex = scalar("index", Integer, Index);
  constexpr Parameter kIndices = indices("indices");
  constexpr Parameter kValue = data("value", Tensor);
  table.add("make_list", None, range::of_type,
            {size("init_length", 1), option("dynamic_length", Bool, true),
             several("elem_shape", Any, Size), option("dtype", Text, "fp32")},
            infer_make_list);
  table.add("list_length", None, range::of_type, {kList}, infer_list_length);
  table.add("list_read", None, range::of_type, {kList, kIndex}, infer_list_read);
  table.add("list_write", None, range::of_type, {kList, kIndex, kValue}, infer_list_store);
  table.add("list_gather", None, range::of_type, {kList, kIndices}, infer_list_gather);
  table.add("list_scatter", None, range::of_type, {kList, kIndices, kValue}, infer_list_store);

  table.add("read_state", ReadsState, range::of_type, {data("input", State)}, infer_read_state);
  table.add("write_state", WritesState, range::of_type,
            {data("input", State), data("data", Tensor)}, infer_write_state);
  table.add("coreml_update_state", ReadsState | WritesState, range::of_type,
            {data("state", State), kValue}, infer_update_state);
}

}  // namespace aneext::mil::ops
