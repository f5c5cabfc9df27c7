#include "compiler/compilation.hpp"

#include <algorithm>
#include <set>
#include <string>

#include "compiler/layout/port_form.hpp"
#include "compiler/passes.hpp"
#include "compiler/work.hpp"
#include "core/dtype.hpp"
#include "core/limits.hpp"
#include "transforms/passes.hpp"

namespace aneext::compiler {
namespace {

// Each piece costs a compile, and the whole machine holds only about 126 programs.
constexpr std::ptrdiff_t kMaxSmallPieces = 32;

// All of one width, so that their alphabetical order is the declared one (R6).
std::string port_name(const char* prefix, std::size_t index, std::size_t count) {
  const std::size_t width = std::max<std::size_t>(cat(count - 1).size(), 2);
  const std::string number = cat(index);
  return prefix + std::string(width - number.size(), '0') + number;
}

}  // namespace

void require_static_shapes(const mil::Function& function) {
  for (std::size_t i = 0; i < function.inputs.size(); ++i) {
    const Shape& shape = shape_of(function.body.params[i]);
    if (is_static(shape)) continue;
    std::vector<std::string> names;
    for (const std::string& name : function.inputs[i].dim_names) {
      if (!name.empty()) names.push_back(quote(name));
    }
    fail("input ", quote(function.inputs[i].name), " has the free shape ", shape,
         names.empty() ? "" : cat(", with the dimensions ", join(names)), "; fix it with shapes=");
  }
  mil::for_each_op(function.body, [](const Op& op) {
    for (const ValuePtr& result : op.results) {
      if (is_static(shape_of(result))) continue;
      fail(op.describe(), ": its shape ", shape_of(result), " is known only while it runs");
    }
  });
}

Compilation::Compilation(const mil::Function& function, Chip chip,
                         const CompilationOptions& options)
    : source_(function),
      target_(target_for(chip)),
      lowering_(target_),
      wants_guard_(options.guard) {
  const mil::Calibration calibration =
      options.calibration ? *options.calibration : mil::calibration_in(function.attributes);
  require_static_shapes(function);
  prepared_ = prepare(function, target_, calibration.ranges);
  if (calibration.is_provisional) prepared_.is_measured = false;
  lowering_.use_ranges(prepared_.planned, prepared_.is_measured ? calibration.least_tabled : 0);
  is_sampled_ = prepared_.is_measured && mil::has_sampled_sizes(calibration, function);
  for (const Op& op : prepared_.body.ops) {
    Unit& unit = units_.emplace_back(Unit{&op});
    const bool is_fixed = lowering_.weights().defines_weights(op);
    unit.is_weight = is_fixed && op.origin.source != kNoSource;
    if (unit.is_weight) {
      lowering_.weights().add(op);
      for (const ValuePtr& result : op.results) weight_units_[result.get()] = units_.size() - 1;
      continue;
    }
    unit.multiply_adds = multiply_adds(op);
    unit.lowered = lowering_.lower(op);
  }
  keep_values_exact(prepared_.body, units_);
  keep_patches_exact(prepared_, units_);
  keep_extremes_on_cpu(prepared_.body, prepared_.planned, units_);
  form_clusters(target_);
  if (!calibration.cpu_ops.empty())
    keep_on_cpu(resolve_cpu_ops(function, prepared_.folded_into, units_, calibration.cpu_ops));
}

bool Compilation::keep_on_cpu(const std::vector<CpuOps>& requests) {
  std::unordered_map<std::size_t, const CpuOps*> by_op;
  for (const CpuOps& request : requests) {
    for (const std::size_t op : request.ops) by_op.emplace(op, &request);
  }
  for (std::size_t i = 0; i < units_.size(); ++i) {
    Unit& unit = units_[i];
    const auto found = by_op.find(unit.source());
    if (found == by_op.end() || unit.is_weight || !unit.suits_engine()) continue;
    unit.send_to_cpu(found->second->rule, found->second->reason);
    kept_.insert(i);
  }
  // What was too little to pay for a dispatch has gone already.
  Target free_dispatch = target_;
  free_dispatch.dispatch_seconds = 0;
  const auto count_pieces = [](const std::vector<Cluster>& clusters) {
    return std::ranges::count(clusters, Device::Ane, &Cluster::device);
  };
  const auto pieces = count_pieces(partition(prepared_.body, units_, free_dispatch));
  const bool are_few = pieces <= kMaxSmallPieces;
  form_clusters(are_few ? free_dispatch : target_);
  return are_few || count_pieces(clusters_) >= pieces;
}

void Compilation::form_clusters(const Target& costs) {
  // Some limits show only once a segment has its layouts. What they refuse changes the segments,
  // which rarely shows more; the bound keeps the time linear even so.
  constexpr int kMaxRounds = 8;
  for (int round = 1; !legalize_clusters(costs); ++round) {
    if (round < kMaxRounds) continue;
    for (Unit& unit : units_)
      unit.send_to_cpu(Rule::UnknownLimits, "no layout of the model fits the engine's limits");
  }
}

bool Compilation::legalize_clusters(const Target& costs) {
  clusters_ = partition(prepared_.body, units_, costs);
  functions_.clear();
  watches_.clear();
  is_guarded_ = wants_guard_ && !computes_exactly();
  std::optional<WatchChoice> choice;
  if (is_guarded_) choice.emplace(source_, prepared_, units_);
  Notes notes;
  for (const Cluster& cluster : clusters_) {
    if (cluster.has_too_many_ports()) {
      notes.emplace_back(cluster.units[0],
                         Note{Verdict::Cpu, Rule::UnknownLimits,
                              cat("it needs more inputs and outputs than the ",
                                  limits::kEnginePorts, " that a program has in all")});
    }
    watches_.emplace_back();
    functions_.push_back(cluster.device != Device::Ane ? mil::Function{}
                         : choice                      ? legalize_watched(cluster, *choice, notes)
                                                       : legalize(cluster, notes));
  }
  bool settled = true;
  for (const auto& [index, note] : notes) {
    if (note.verdict != Verdict::Cpu) continue;
    units_[index].send_to_cpu(note.rule, note.message);
    settled = false;
  }
  if (!settled) return false;
  for (auto& [index, note] : notes) {
    std::vector<Note>& known = units_[index].lowered.notes;
    if (std::ranges::find(known, note) == known.end()) known.push_back(std::move(note));
  }
  return true;
}

void Compilation::stop_reporting() {
  reports_ = false;
  const WatchChoice choice(source_, prepared_, units_);
  for (std::size_t i = 0; i < clusters_.size(); ++i) {
    if (watches_[i].reported.empty()) continue;
    Notes known;
    watches_[i] = choice.choose(clusters_[i], false);
    functions_[i] = legalize(clusters_[i], known);
  }
}

bool Compilation::computes_exactly() const {
  const auto is_held = [](const ValuePtr& value) {
    return value->type.dtype == DType::Float16 || !is_float(value->type.dtype);
  };
  // The new rows of a cache may hold NaN, which would stay there as infinity.
  if (!prepared_.output_patches.empty()) return false;
  return std::ranges::all_of(units_, [&](const Unit& unit) {
    if (unit.is_weight || !unit.suits_engine()) return true;
    const Op& op = unit.op();
    const bool picks = has_trait(op, Trait::MovesData) || op.kind == "relu" || op.kind == "abs" ||
                       op.kind == "maximum" || op.kind == "minimum";
    const auto multiplies = [](const Op& lowered) { return multiply_adds(lowered) > 0; };
    return picks && std::ranges::all_of(operands_in_role(op, Role::Data), is_held) &&
           std::ranges::none_of(unit.lowered.ops, multiplies);
  });
}

// No op leaves the engine for the sake of a watch.
mil::Function Compilation::legalize_watched(const Cluster& cluster, const WatchChoice& choice,
                                            Notes& notes) {
  Watches& watches = watches_.back();
  if (reports_ && cluster.inputs.size() + cluster.outputs.size() < limits::kEnginePorts) {
    watches = choice.choose(cluster, true);
    Notes own;
    mil::Function function = legalize(cluster, own, watches.reported);
    if (std::ranges::none_of(
            own, [](const auto& note) { return note.second.verdict == Verdict::Cpu; })) {
      notes.insert(notes.end(), own.begin(), own.end());
      return function;
    }
  }
  watches = choice.choose(cluster, false);
  return legalize(cluster, notes);
}

mil::Function Compilation::legalize(const Cluster& cluster, Notes& notes,
                                    const std::vector<Watch>& watches) {
  const std::size_t output_count = cluster.outputs.size() + (watches.empty() ? 0 : 1);
  std::unordered_map<const mil::Value*, std::size_t> first_users;
  for (const std::size_t index : cluster.units) {
    const Op& op = units_[index].op();
    mil::for_each_operand(op, [&](const ValuePtr& value) {
      if (!value->constant) first_users.emplace(value.get(), index);
    });
    for (const ValuePtr& result : op.results) first_users.emplace(result.get(), index);
  }
  mil::Function function;
  mil::Block& body = function.body;
  PassContext context{target_};
  // Inside a segment, an op's source is its unit.
  const auto append = [&](Op op, std::size_t index) {
    op.origin = units_[index].op().origin;
    op.origin.source = index;
    return body.ops.emplace_back(std::move(op)).results[0];
  };
  const auto view = [&](const ValuePtr& port, Op op, const Shape& shape) {
    const std::size_t index = first_users.at(port.get());
    if (lowering_.mapped(port)->type.dtype != DType::Float16) {
      context.notes.emplace_back(index, Note{Verdict::Cpu, Rule::Fp16Ports,
                                             "its 8-bit tensor would have to cross a port"});
    }
    op.results = {mil::make_value(mil::Type{DType::Float16, shape})};
    return append(std::move(op), index);
  };

  for (const ValuePtr& input : cluster.inputs) {
    const PortForm form = port_form(input->type, target_).value();
    function.inputs.push_back({port_name("in", body.params.size(), cluster.inputs.size())});
    ValuePtr x = body.params.emplace_back(
        mil::make_value(mil::Type{DType::Float16, form.shape}, function.inputs.back().name));
    if (form.last_axis_is_channels) {
      x = view(input, {"transpose", {{"x", x}, {"perm", mil::ints_value({0, 2, 3, 1})}}},
               form.in_tensor_order());
    }
    view(input, {"reshape", {{"x", x}}}, shape_of(input));
    body.ops.back().results = {lowering_.mapped(input)};
  }
  for (const std::size_t index : cluster.units) {
    for (const Op& op : units_[index].lowered.ops) append(op, index);
  }
  for (const ValuePtr& output : cluster.outputs) {
    const PortForm form = port_form(output->type, target_).value();
    ValuePtr y =
        view(output, {"reshape", {{"x", lowering_.mapped(output)}}}, form.in_tensor_order());
    if (form.last_axis_is_channels) {
      y = view(output, {"transpose", {{"x", y}, {"perm", mil::ints_value({0, 3, 1, 2})}}},
               form.shape);
    }
    function.outputs.push_back(port_name("out", body.results.size(), output_count));
    body.results.push_back(y);
  }
  if (!watches.empty()) {
    OpList list;
    const ValuePtr extremes = emit_extremes(
        list, watches, [&](const ValuePtr& value) { return lowering_.mapped(value); });
    function.outputs.push_back(port_name("out", body.results.size(), output_count));
    body.results.push_back(list.apply("identity", extremes));
    for (Op& op : list.builder.take()) append(std::move(op), cluster.units.back());
  }

  if (context.notes.empty()) {
    transforms::dump_ir("lower", body);
    run_passes(segment_passes(), body, context);
  }
  for (auto& note : context.notes) {
    // What belongs to no op concerns an output that is an input.
    if (note.first == kNoSource) note.first = cluster.units.back();
    notes.push_back(std::move(note));
  }
  return function;
}

mil::Function Compilation::cpu_function(const Cluster& cluster,
                                        const std::vector<TypedPort>& inputs,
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

  std::set<std::size_t> needed(cluster.units.begin(), cluster.units.end());
  for (std::vector<std::size_t> pending = cluster.units;
       !pending.empty() && !weight_units_.empty();) {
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
