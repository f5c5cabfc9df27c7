#include "transforms/specialize.hpp"

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include "core/dtype.hpp"
#include "core/pointer_map.hpp"
#include "core/shape.hpp"
#include "core/text.hpp"
#include "mil/builder.hpp"
#include "mil/declared_shapes.hpp"
#include "mil/mapped_constants.hpp"
#include "mil/named_dims.hpp"
#include "mil/op_table.hpp"
#include "mil/ops/slice.hpp"
#include "mil/walk.hpp"
#include "transforms/fold.hpp"
#include "transforms/passes.hpp"
#include "transforms/raising_branch.hpp"
#include "transforms/shape_memo.hpp"

namespace aneext::transforms {
namespace {

constexpr std::int64_t kVisitsOfAnOp = 64;

// The model can know a dimension that inference cannot, such as the length of a slice that moves.
mil::Type with_declared_dims(mil::Type inferred, const mil::Type& declared) {
  if (inferred.kind != declared.kind || inferred.rank() != declared.rank()) return inferred;
  for (std::size_t axis = 0; axis < inferred.rank(); ++axis) {
    if (inferred.shape[axis] == kFreeDim) inferred.shape[axis] = declared.shape[axis];
  }
  if (inferred.elements.size() == 1 && declared.elements.size() == 1) {
    inferred.elements[0] = with_declared_dims(inferred.elements[0], declared.elements[0]);
  }
  return inferred;
}

// Where values alone decide a shape, a fixed declaration would go unchecked. Left free, the shape
// is found from the values of each call.
mil::Type result_type(const mil::Op& op, mil::Type inferred, const mil::Type& declared) {
  if (inferred.is_tensor() && is_static(inferred.shape)) return inferred;
  mil::Type type = with_declared_dims(inferred, declared);
  if (type == inferred || !type.is_tensor() || !is_static(type.shape) ||
      mil::has_trait(op, mil::Trait::ChecksShape)) {
    return type;
  }
  bool by_values = true;
  mil::for_each_operand(op, [&](const mil::ValuePtr& value) {
    by_values = by_values && value->type.is_tensor() && is_static(value->type.shape);
  });
  return by_values ? inferred : type;
}

// `dequantize` of a weight is a compressed weight by another name.
void keep_weight_compressed(mil::Op& op) {
  if (op.kind != "dequantize" || op.known("input") == nullptr || op.known("scale") == nullptr)
    return;
  const mil::ValuePtr data = op.input("input");
  if (data->type.rank() < 2 || (op.has("zero_point") && op.known("zero_point") == nullptr)) return;
  op.kind = "constexpr_affine_dequantize";
  op.erase("input");
  op.set({"quantized_data", data});
  if (!op.has("zero_point")) op.set({"zero_point", mil::scalar_value(data->type.dtype, 0)});
  if (!op.has("axis")) op.set({"axis", mil::int_value(0)});
}

// Exporters slice one axis at a time, and often take the whole of it.
bool is_whole_slice(const mil::Op& op) {
  if (op.kind != "slice_by_index" || op.type("x") != op.results[0]->type) return false;
  const std::vector<mil::SliceRule> rules = mil::slice_rules(op);
  for (std::size_t axis = 0; axis < rules.size(); ++axis) {
    const bool from_start = rules[axis].begin_mask ||
                            (op.known("begin") != nullptr &&
                             op.constant("begin").integer(static_cast<std::int64_t>(axis)) == 0);
    if (!from_start || !rules[axis].end_mask || rules[axis].stride != 1) return false;
  }
  return true;
}

// Once its shape is known, the reference tensor need not be computed.
void drop_reference_tensor(mil::Op& op) {
  if (op.kind != "fill_like" || op.shape("ref_tensor").empty() ||
      !is_static(op.shape("ref_tensor")))
    return;
  op.kind = "fill";
  op.set({"shape", mil::ints_value(op.shape("ref_tensor"))});
  op.erase("ref_tensor");
}

class Specializer {
 public:
  Specializer(const Specialization& fixed, ConstantPool& pool) : fixed_(fixed), folder_(pool) {}

  void replace(const mil::ValuePtr& value, mil::ValuePtr by) {
    current_[value.get()] = std::move(by);
  }

  /// Gives `value` the type `type` from here on.
  mil::ValuePtr retype(const mil::ValuePtr& value, mil::Type type) {
    if (type == value->type) {
      forget(value);
      return value;
    }
    return current_[value.get()] = mil::make_value(std::move(type), value->name);
  }

  mil::Block rewrite_body(const mil::Block& body, std::vector<mil::ValuePtr> params) {
    mil::for_each_op(body, [&](const mil::Op&) { visits_left_ += kVisitsOfAnOp; });
    current_.reserve(body.ops.size() + body.params.size());
    PointerMap<mil::Value, const mil::Op*> last_reader;
    last_reader.reserve(body.ops.size() + body.params.size());
    for (const mil::Op& op : body.ops) {
      mil::for_each_operand(op, [&](const mil::ValuePtr& value) {
        if (!value->constant) last_reader[value.get()] = &op;
      });
    }
    for (const mil::ValuePtr& value : body.results) {
      last_reader[value.get()] = nullptr;
      outputs_[value.get()] = true;
    }

    mil::Block result{std::move(params), {}, {}};
    result.ops.reserve(body.ops.size());
    for (const mil::Op& op : body.ops) {
      rewrite(op, result.ops);
      // Frees each step of a chain of folded weights as soon as the next one exists.
      mil::for_each_operand(op, [&](const mil::ValuePtr& value) {
        if (!value->constant && last_reader[value.get()] == &op) forget(value);
      });
    }
    result.results = look_up(body.results);
    return result;
  }

 private:
  // Each output keeps a value of its own.
  bool is_output(const mil::Op& op) const {
    return !op.results.empty() && outputs_.find(op.results[0].get()) != nullptr;
  }

  void forget(const mil::ValuePtr& value) {
    if (mil::ValuePtr* found = current_.find(value.get())) *found = nullptr;
  }

  const mil::ValuePtr& look_up(const mil::ValuePtr& value) const {
    const mil::ValuePtr* found = current_.find(value.get());
    return found != nullptr && *found ? *found : value;
  }

  mil::Values look_up(const mil::Values& values) const {
    mil::Values found;
    found.reserve(values.size());
    for (const mil::ValuePtr& value : values) found.push_back(look_up(value));
    return found;
  }

  mil::Block rewrite_block(const mil::Block& block, const std::vector<mil::Type>& param_types) {
    mil::Block result;
    for (std::size_t i = 0; i < block.params.size(); ++i) {
      const mil::ValuePtr& param = block.params[i];
      result.params.push_back(retype(param, i < param_types.size() ? param_types[i] : param->type));
    }
    ++depth_;
    for (const mil::Op& op : block.ops) rewrite(op, result.ops);
    --depth_;
    result.results = look_up(block.results);
    return result;
  }

  // A loop variable has the shape that it starts with, unless the body changes that.
  std::vector<mil::Type> rewrite_loop(const mil::Op& loop, mil::Op& op) {
    const std::vector<mil::ValuePtr>& declared = loop.blocks[1].params;
    const std::vector<mil::ValuePtr>& initial = op.inputs("loop_vars");
    std::vector<mil::Type> types;
    for (std::size_t i = 0; i < declared.size(); ++i) {
      const mil::Type& type = declared[i]->type;
      types.push_back(i < initial.size() ? with_declared_dims(initial[i]->type, type) : type);
    }
    for (bool settled = false; !settled;) {
      op.blocks = {rewrite_block(loop.blocks[0], types), rewrite_block(loop.blocks[1], types)};
      const std::vector<mil::ValuePtr>& next = op.blocks[1].results;
      settled = true;
      for (std::size_t i = 0; i < std::min(types.size(), next.size()); ++i) {
        if (types[i] == next[i]->type || types[i] == declared[i]->type) continue;
        types[i] = declared[i]->type;
        settled = false;
      }
    }
    return types;
  }

  // A branch that the shapes do not suit raises only if a run takes it.
  void rewrite_branches(const mil::Op& cond, mil::Op& op) {
    const int depth = depth_;
    std::optional<std::size_t> unsuited;
    std::string cause;
    for (const mil::Block& branch : cond.blocks) {
      try {
        op.blocks.push_back(rewrite_block(branch, {}));
      } catch (const CompileError& error) {
        if (unsuited || !can_be_ruled_out(branch)) throw;
        depth_ = depth;
        unsuited = op.blocks.size();
        cause = error.what();
        op.blocks.emplace_back();
      }
    }
    if (unsuited) op.blocks[*unsuited] = raising_branch(op, op.blocks[1 - *unsuited], cause);
  }

  bool inline_known_branch(const mil::Op& cond, const mil::Op& op, std::vector<mil::Op>& out) {
    if (op.kind != "cond" || cond.blocks.size() != 2 || op.known("pred") == nullptr) return false;
    const mil::Block& taken = cond.blocks[op.flag("pred") ? 0 : 1];
    for (const mil::Op& inner : taken.ops) rewrite(inner, out);
    const std::vector<mil::ValuePtr> results = look_up(taken.results);
    for (std::size_t i = 0; i < cond.results.size(); ++i) replace(cond.results[i], results.at(i));
    return true;
  }

  std::vector<mil::ConstantPtr> try_fold(const mil::Op& op) {
    try {
      return folder_.fold(op);
    } catch (const CompileError&) {
      if (depth_ == 0) throw;
      return {};  // A branch or a loop body may never run.
    }
  }

  // A `matmul` of two dtypes has that of its variable operand, and folding changes which that is.
  void keep_product_dtype(mil::Op& op, DType declared, std::vector<mil::Op>& out) {
    const bool x_is_declared = op.type("x").dtype == declared;
    if (x_is_declared == (op.type("y").dtype == declared) ||
        x_is_declared != (op.input("x")->constant && !op.input("y")->constant)) {
      return;
    }
    const std::string other = x_is_declared ? "y" : "x";
    const mil::ValuePtr dtype = mil::text_value(std::string(mil_name(declared)));
    mil::Builder builder;
    builder.set_origin(op.origin);
    op.set({other, builder.add("cast", {{"x", op.input(other)}, {"dtype", dtype}})});
    mil::Op cast = std::move(builder.take()[0]);
    const std::vector<mil::ConstantPtr> folded = try_fold(cast);
    if (folded.empty()) {
      out.push_back(std::move(cast));
    } else {
      op.set({other, mil::make_value(folded[0])});
    }
  }

  void rewrite(const mil::Op& source, std::vector<mil::Op>& out) {
    if (--visits_left_ < 0) fail("the shapes of the nested loops do not settle");
    const auto present = [&](const mil::ValuePtr& value) -> auto& { return *look_up(value); };
    mil::ValuePtr* const memo = is_output(source) ? nullptr : memo_.entry(source, present);
    if (memo != nullptr && *memo && (depth_ == 0 || (*memo)->constant))
      return replace(source.results[0], *memo);

    mil::Op op{source.kind, {}, {}, {}, source.attributes, source.origin};
    op.args.reserve(source.args.size());
    for (const mil::Argument& argument : source.args)
      op.args.emplace_back(argument.name, look_up(argument.values));
    if (inline_known_branch(source, op, out)) return;
    if (op.kind == "matmul") keep_product_dtype(op, source.results[0]->type.dtype, out);

    std::vector<mil::Type> types;
    if (op.kind == "while_loop" && source.blocks.size() == 2) {
      types = rewrite_loop(source, op);
    } else if (op.kind == "cond" && source.blocks.size() == 2) {
      rewrite_branches(source, op);
    } else {
      for (const mil::Block& block : source.blocks) op.blocks.push_back(rewrite_block(block, {}));
    }
    try {
      if (types.empty()) types = mil::infer_types(op);
      if (op.kind == "non_zero" && fixed_.counts.contains(source.results[0]))
        types[0].shape[0] = fixed_.counts.at(source.results[0]);
      if (types.size() != source.results.size()) {
        fail("it has ", types.size(), " results, not ", source.results.size());
      }
      for (std::size_t i = 0; i < types.size(); ++i) {
        const mil::ValuePtr& result = source.results[i];
        op.results.push_back(retype(result, result_type(op, std::move(types[i]), result->type)));
      }
    } catch (const CompileError& error) {
      fail(op.describe(), ": ", error.what());
    }
    // While the shape is free, since each later specialisation would have to read it.
    if (op.results.size() == 1 && !is_static(op.results[0]->type.shape) && depth_ == 0 &&
        !is_output(source) && is_whole_slice(op)) {
      return replace(source.results[0], op.input("x"));
    }
    keep_weight_compressed(op);
    drop_reference_tensor(op);
    const std::vector<mil::ConstantPtr> folded = try_fold(op);
    for (std::size_t i = 0; i < folded.size(); ++i) {
      replace(source.results[i], mil::make_value(folded[i], source.results[i]->name));
    }
    if (!folded.empty()) {
      if (memo != nullptr) memo_.store(*memo, look_up(source.results[0]));
    } else if (memo == nullptr || !share_until_folded(source, op, *memo)) {
      out.push_back(std::move(op));
    }
  }

  // For arithmetic on a shape that is still free, which each later specialisation has to read.
  // True if the op is not needed.
  bool share_until_folded(const mil::Op& source, const mil::Op& op, mil::ValuePtr& memo) {
    if (depth_ > 0 || !is_static(op.results[0]->type.shape) || op.is_constexpr() ||
        has_trait(op, mil::Trait::Random)) {
      return false;
    }
    const mil::ValuePtr unchanged = unchanged_operand(op);
    memo_.store(memo, unchanged ? unchanged : op.results[0]);
    if (unchanged) replace(source.results[0], unchanged);
    return unchanged != nullptr;
  }

  const Specialization& fixed_;
  ShapeMemo memo_;
  PointerMap<mil::Value, bool> outputs_;
  Folder folder_;
  PointerMap<mil::Value, mil::ValuePtr> current_;
  // A loop is rewritten until its shapes settle, so nested ones multiply the work.
  std::int64_t visits_left_ = 50'000;
  int depth_ = 0;
};

// None if `body` will do as it is, as what `specialize` has made mostly does.
std::optional<mil::Block> prepare(const mil::Block& body) {
  if (mil::is_tidy(body) && !may_narrow_indices(body) && !has_infinite_factors(body)) return {};
  mil::Block prepared = body;
  mil::normalize(prepared);
  mil::for_each_block(prepared, keep_indices_wide);
  mil::remove_dead_ops(prepared);
  zero_infinite_mask_factors(prepared, true);
  return prepared;
}

void require_input(const mil::Function& function, const std::string& name,
                   const std::string& more = {}) {
  std::vector<std::string> names;
  for (const mil::Input& input : function.inputs) {
    if (input.name == name) return;
    names.push_back(quote(input.name));
  }
  fail<InputError>("there is no input ", quote(name), "; the model has ",
                   names.empty() ? "none" : join(names), more);
}

bool names_dimension(const mil::Function& function, const std::string& name) {
  const auto has_it = [&](const mil::Input& input) {
    return std::ranges::count(input.dim_names, name) > 0;
  };
  return !name.empty() && std::ranges::any_of(function.inputs, has_it) &&
         std::ranges::count(function.inputs, name, &mil::Input::name) == 0;
}

void require_shape_name(const mil::Function& function, const std::string& name,
                        const Shape& shape) {
  if (names_dimension(function, name)) {
    if (shape.size() != 1 || shape[0] < 0)
      fail<InputError>("the dimension ", quote(name), " takes one size, not ", shape);
    return;
  }
  std::set<std::string> dimensions;
  for (const mil::Input& input : function.inputs) {
    for (const std::string& dimension : input.dim_names) {
      if (!dimension.empty()) dimensions.insert(quote(dimension));
    }
  }
  require_input(function, name,
                dimensions.empty() ? ""
                                   : cat(", and the dimensions ",
                                         join(std::vector(dimensions.begin(), dimensions.end()))));
}

void fix_named_dims(mil::Type& type, const mil::Input& input, const mil::Function& function,
                    const Specialization& fixed) {
  for (std::size_t axis = 0; axis < input.dim_names.size(); ++axis) {
    const auto given = fixed.shapes.find(input.dim_names[axis]);
    if (given == fixed.shapes.end() || !names_dimension(function, given->first)) continue;
    if (const std::int64_t size = type.shape[axis]; size != kFreeDim && size != given->second[0]) {
      fail<InputError>("the dimension ", quote(given->first), " is ", size, " in input ",
                       quote(input.name), ", not ", given->second[0]);
    }
    type.shape[axis] = given->second[0];
  }
}

void fix_shape(mil::Type& type, const std::string& name, const Shape& shape) {
  const bool negative =
      std::any_of(shape.begin(), shape.end(), [](std::int64_t size) { return size < kFreeDim; });
  if (negative || !shapes_compatible(type.shape, shape)) {
    fail<InputError>("input ", quote(name), " has the shape ", type.shape, ", not ", shape);
  }
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != kFreeDim) type.shape[axis] = shape[axis];
  }
}

void require_room(const mil::Type& type, const std::string& name) {
  try {
    if (is_static(type.shape)) byte_size(type.dtype, type.shape);
  } catch (const CompileError& error) {
    fail<InputError>("input ", quote(name), ": ", error.what());
  }
}

}  // namespace

bool Specialization::operator==(const Specialization& other) const {
  const auto content = [](const auto& value) { return value.second->data.text(); };
  return shapes == other.shapes && counts == other.counts &&
         std::ranges::equal(values, other.values, {}, content, content);
}

mil::Function specialize(const mil::Function& function, const Specialization& fixed,
                         ConstantPool& pool) {
  const MappedFiles files = mil::files_of(function);
  files.require_unchanged();
  for (const auto& entry : fixed.shapes) require_shape_name(function, entry.first, entry.second);
  for (const auto& entry : fixed.values) require_input(function, entry.first);

  const std::optional<mil::Block> prepared = prepare(function.body);
  const mil::Block& source = prepared ? *prepared : function.body;

  Specializer specializer(fixed, pool);
  // A binding names every member, so that a new one cannot be left behind.
  const auto& [title, opset, body, inputs, outputs, attributes, buckets, may_round] = function;
  mil::Function result{title, opset, {}, inputs, outputs, attributes, buckets, may_round};
  for (std::size_t i = 0; i < source.params.size(); ++i) {
    const std::string& name = function.inputs[i].name;
    mil::Type type = source.params[i]->type;
    if (fixed.shapes.contains(name)) fix_shape(type, name, fixed.shapes.at(name));
    fix_named_dims(type, function.inputs[i], function, fixed);
    if (type != source.params[i]->type) require_room(type, name);
    const auto value = fixed.values.find(name);
    if (value != fixed.values.end()) fix_shape(type, name, value->second->type.shape);
    result.body.params.push_back(specializer.retype(source.params[i], type));
    if (value == fixed.values.end()) continue;
    if (!(value->second->type == type)) {
      fail<InputError>("input ", quote(name), " is ", mil::to_string(type), ", not ",
                       mil::to_string(value->second->type));
    }
    specializer.replace(source.params[i], mil::make_value(value->second, name));
  }

  const bool anything_given = !fixed.shapes.empty() || !fixed.values.empty();
  if (anything_given) check_flexible_shapes(result);
  mil::check_named_dims(result);
  const bool by_values = !fixed.values.empty() || !fixed.counts.empty();
  const bool anything_changed = result.body.params != source.params || by_values;
  try {
    result.body = specializer.rewrite_body(source, result.body.params);
  } catch (const CompileError& error) {
    if (!anything_changed) throw;
    fail<InputError>("the model does not take inputs of these ",
                     by_values ? "shapes and values" : "shapes", ": ", error.what());
  }
  files.require_unchanged();
  mil::remove_dead_ops(result.body);
  if (fix_list_shapes(result.body)) return specialize(result, {}, pool);
  dump_ir("specialize", result.body);
  return result;
}

}  // namespace aneext::transforms
