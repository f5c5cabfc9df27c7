#include "compiler/compilation.hpp"

#include <algorithm>
#include <set>
#include <string>

#include "compiler/rewrite/work.hpp"
#include "compiler/segment/passes.hpp"
#include "compiler/segment/port_form.hpp"

namespace aneext::compiler {
namespace {

// All of one width, so that their alphabetical order is the declared one (R6).
std::string port_name(const char* prefix, std::size_t index, std::size_t count) {
  const std::size_t width = std::max<std::size_t>(cat(count - 1).size(), 2);
  const std::string number = cat(index);
  return prefix + std::string(width - number.size(), '0') + number;
}

ValuePtr append_view(Code& code, const Unit& unit, std::size_t index, Op op, const Shape& shape) {
  op.results = {mil::make_value(mil::Type{DType::Float16, shape})};
  op.origin = unit.op().origin;
  return code.nodes.emplace_back(Node{std::move(op), index}).op.results[0];
}

}  // namespace

void require_static_shapes(const mil::Function& function) {
  for (std::size_t i = 0; i < function.inputs.size(); ++i) {
    const Shape& shape = shape_of(function.body.params[i]);
    if (is_static(shape)) continue;
    fail("input ", quote(function.inputs[i].name), " has the free shape ", shape,
         "; fix it with shapes=");
  }
  mil::for_each_op(function.body, [](const Op& op) {
    for (const ValuePtr& result : op.results) {
      if (is_static(shape_of(result))) continue;
      fail(op.describe(), ": its shape ", shape_of(result), " is known only while it runs");
    }
  });
}

Compilation::Compilation(const mil::Function& function, Chip chip)
    : source_(function), target_(target_for(chip)), lowering_(target_) {
  require_static_shapes(function);
  prepared_ = prepare(function, target_);
  for (const Node& node : prepared_.code.nodes) {
    Unit& unit = units_.emplace_back(Unit{&node});
    const bool is_fixed = lowering_.weights().defines_weights(node.op);
    unit.is_weight = is_fixed && node.source != kNoSource;
    if (unit.is_weight) {
      lowering_.weights().add(node.op);
      for (const ValuePtr& result : node.op.results)
        weight_units_[result.get()] = units_.size() - 1;
      continue;
    }
    unit.multiply_adds = multiply_adds(node.op);
    unit.lowered = lowering_.lower(node.op);
  }
  keep_values_exact(prepared_.code, units_);

  // Some limits show only once a segment has its layouts. What they refuse changes the segments,
  // which rarely shows more; the bound keeps the time linear even so.
  constexpr int kMostRounds = 8;
  for (int round = 1; !legalize_parts(); ++round) {
    if (round < kMostRounds) continue;
    for (Unit& unit : units_)
      unit.send_to_cpu(21, "no layout of the model fits the engine's limits");
  }
}

bool Compilation::legalize_parts() {
  parts_ = partition(prepared_.code, units_, target_);
  functions_.clear();
  std::vector<std::pair<std::size_t, Note>> notes;
  for (const Part& part : parts_) {
    if (part.has_too_many_ports()) {
      notes.emplace_back(
          part.units[0],
          Note{Verdict::Cpu, 21, "it needs more than the 255 inputs or outputs of a program"});
    }
    functions_.push_back(part.device == Device::Ane ? legalize(part, notes) : mil::Function{});
  }
  bool settled = true;
  for (const auto& [index, note] : notes) {
    if (note.verdict != Verdict::Cpu) continue;
    units_[index].send_to_cpu(note.rule, note.message);
    settled = false;
  }
  if (!settled) return false;
  for (auto& [index, note] : notes) units_[index].lowered.notes.push_back(std::move(note));
  return true;
}

mil::Function Compilation::legalize(const Part& part,
                                    std::vector<std::pair<std::size_t, Note>>& notes) {
  std::unordered_map<const mil::Value*, std::size_t> first_users;
  for (const std::size_t index : part.units) {
    const Op& op = units_[index].op();
    mil::for_each_operand(op, [&](const ValuePtr& value) {
      if (!value->constant) first_users.emplace(value.get(), index);
    });
    for (const ValuePtr& result : op.results) first_users.emplace(result.get(), index);
  }
  Code code;
  const auto view = [&](const ValuePtr& port, Op op, const Shape& shape) {
    const std::size_t index = first_users.at(port.get());
    if (lowering_.twin(port)->type.dtype != DType::Float16) {
      code.notes.emplace_back(index,
                              Note{Verdict::Cpu, 2, "its 8-bit tensor would have to cross a port"});
    }
    return append_view(code, units_[index], index, std::move(op), shape);
  };

  mil::Function function;
  for (const ValuePtr& input : part.inputs) {
    const PortForm form = port_form(shape_of(input), target_).value();
    function.inputs.push_back({port_name("in", code.params.size(), part.inputs.size())});
    ValuePtr x = code.params.emplace_back(
        mil::make_value(mil::Type{DType::Float16, form.shape}, function.inputs.back().name));
    if (form.last_axis_is_channels) {
      x = view(input, {"transpose", {{"x", x}, {"perm", mil::ints_value({0, 2, 3, 1})}}},
               form.in_tensor_order());
    }
    view(input, {"reshape", {{"x", x}}}, shape_of(input));
    code.nodes.back().op.results = {lowering_.twin(input)};
  }
  for (const std::size_t index : part.units) {
    for (const Op& op : units_[index].lowered.ops) code.nodes.push_back({op, index});
  }
  for (const ValuePtr& output : part.outputs) {
    const PortForm form = port_form(shape_of(output), target_).value();
    ValuePtr y = view(output, {"reshape", {{"x", lowering_.twin(output)}}}, form.in_tensor_order());
    if (form.last_axis_is_channels) {
      y = view(output, {"transpose", {{"x", y}, {"perm", mil::ints_value({0, 3, 1, 2})}}},
               form.shape);
    }
    function.outputs.push_back(port_name("out", code.results.size(), part.outputs.size()));
    code.results.push_back(y);
  }

  if (code.notes.empty()) {
    choose_layouts(code, target_);
    cure_combinations(code, target_);
    check_limits(code, target_);
  }
  for (auto& note : code.notes) {
    // What belongs to no op concerns an output that is an input.
    if (note.first == kNoSource) note.first = part.units.back();
    notes.push_back(std::move(note));
  }
  function.body = {std::move(code.params), {}, std::move(code.results)};
  for (Node& node : code.nodes) function.body.ops.push_back(std::move(node.op));
  return function;
}

mil::Function Compilation::cpu_function(const Part& part, const std::vector<TypedPort>& inputs,
                                        const std::vector<TypedPort>& outputs) const {
  mil::Function function;
  function.opset = source_.opset;
  mil::Block& body = function.body;
  for (const TypedPort& port : inputs) {
    function.inputs.push_back({port_name("in", body.params.size(), inputs.size())});
    body.params.push_back(port.value);
    if (port.dtype == port.value->type.dtype) continue;
    body.params.back() = mil::make_value(mil::Type{port.dtype, shape_of(port.value)});
    body.ops.push_back(cast_op(body.params.back(), port.value));
  }

  std::set<std::size_t> needed(part.units.begin(), part.units.end());
  for (std::vector<std::size_t> pending = part.units; !pending.empty() && !weight_units_.empty();) {
    const Op& op = units_[pending.back()].op();
    pending.pop_back();
    mil::for_each_operand(op, [&](const ValuePtr& value) {
      const auto found = weight_units_.find(value.get());
      if (found != weight_units_.end() && needed.insert(found->second).second)
        pending.push_back(found->second);
    });
  }
  for (const std::size_t index : needed) body.ops.push_back(units_[index].op());

  for (const TypedPort& port : outputs) {
    function.outputs.push_back(port_name("out", body.results.size(), outputs.size()));
    body.results.push_back(port.value);
    if (port.dtype == port.value->type.dtype) continue;
    body.results.back() = mil::make_value(mil::Type{port.dtype, shape_of(port.value)});
    body.ops.push_back(cast_op(port.value, body.results.back()));
  }
  return function;
}

}  // namespace aneext::compiler
