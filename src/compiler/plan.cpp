#include "compiler/plan.hpp"

#include <algorithm>
#include <limits>
#include <unordered_map>
#include <utility>

#include "compiler/compilation.hpp"
#include "compiler/layout/port_form.hpp"
#include "compiler/placement.hpp"
#include "compiler/precision/heads.hpp"
#include "compiler/precision/homogeneity.hpp"
#include "core/text.hpp"

namespace aneext::compiler {
namespace {

TensorId add_tensor(Plan& plan, DType dtype, const Shape& shape) {
  plan.tensors.push_back({backends::Layout::dense(dtype, shape)});
  return plan.tensors.size() - 1;
}

bool minds_size(const Op& op) {
  return takes_exponent(op) || op.kind == "sin" || op.kind == "cos" || op.kind == "tan" ||
         op.kind == "mod";
}

// Parameter `i` of the function gets the tensor `i`.
Plan plan_with_inputs(const mil::Function& function) {
  Plan plan;
  for (std::size_t i = 0; i < function.inputs.size(); ++i) {
    const mil::Type& type = function.body.params[i]->type;
    const mil::Input& input = function.inputs[i];
    (type.is_state() ? plan.states
     : input.initial ? plan.parameters
                     : plan.inputs)
        .push_back({input.name, add_tensor(plan, type.dtype, type.shape)});
  }
  return plan;
}

Plan single_segment(mil::Function function, Device device, std::string reason) {
  Plan plan = plan_with_inputs(function);
  Segment segment{device};
  segment.reason = std::move(reason);
  for (TensorId id = 0; id < plan.tensors.size(); ++id) segment.inputs.push_back(id);
  for (std::size_t i = 0; i < function.outputs.size(); ++i) {
    const mil::Type& type = function.body.results[i]->type;
    if (!is_static(type.shape)) {
      fail("verbatim needs fixed shapes, but ", quote(function.outputs[i]), " has the shape ",
           type.shape);
    }
    segment.outputs.push_back(add_tensor(plan, type.dtype, type.shape));
    plan.outputs.push_back({function.outputs[i], segment.outputs.back()});
  }
  segment.ops.reserve(function.body.ops.size());
  for (const Op& op : function.body.ops) segment.ops.push_back({op.kind, op.origin});
  segment.function = std::move(function);
  plan.steps.emplace_back(std::move(segment));
  return plan;
}

// Gives each value that crosses a port a tensor of its own type, a surface in fp16, or both.
class PlanBuilder {
 public:
  explicit PlanBuilder(const Compilation& compilation)
      : compilation_(compilation), plan_(plan_with_inputs(compilation.source())) {
    const mil::Block& body = compilation.prepared().body;
    for (const ValuePtr& result : body.results) read_on_cpu_.insert(result.get());
    for (const Cluster& cluster : compilation.clusters()) {
      for (const ValuePtr& input : cluster.inputs) {
        (cluster.device == Device::Ane ? read_on_engine_ : read_on_cpu_).insert(input.get());
      }
    }
    if (compilation.is_guarded()) {
      plan_.guard = GuardPlan{.minds_growth = std::ranges::any_of(body.ops, minds_size),
                              .minds_shrinking = compilation.uses_tables()};
      if (compilation.is_sampled()) plan_.guard->room = std::numeric_limits<double>::infinity();
      // Only their own type tells values that are too small for fp16 from zeros.
      for (std::size_t i = 0; i < compilation.clusters().size(); ++i) {
        const Watches& watches = compilation.watches(i);
        for (const auto* list : {&watches.reported, &watches.scanned}) {
          for (const Watch& watch : *list) {
            if (watch.kind == Watch::Kind::Input) read_on_cpu_.insert(watch.value.get());
          }
        }
      }
    }
    masks_ = find_masks(body);
    for (TensorId id = 0; id < body.params.size(); ++id) {
      const ValuePtr& param = body.params[id];
      own_[param.get()] = id;
      plan_.tensors[id].is_written_in_place = param->type.is_state();
      if (!read_on_engine_.contains(param.get())) continue;
      const TensorId surface = add_surface(param);
      if (surface != id) plan_.steps.emplace_back(Copy{id, surface, masks_.contains(param.get())});
    }
  }

  Plan build() {
    for (std::size_t cluster = 0; cluster < compilation_.clusters().size(); ++cluster)
      add_segment(cluster);
    const mil::Function& source = compilation_.source();
    const std::vector<std::vector<std::size_t>> places = locate_ops(compilation_);
    const std::vector<Segment*> segments = plan_.segments();
    for (std::size_t i = 0; i < places.size(); ++i) {
      const Op& op = source.body.ops[i];
      for (const std::size_t cluster : places[i])
        segments[cluster]->ops.push_back({op.kind, op.origin});
    }

    const Values& results = compilation_.prepared().body.results;
    for (std::size_t i = 0; i < source.outputs.size(); ++i) {
      if (const auto patched = output_patches().find(i); patched != output_patches().end()) {
        const mil::Type& type = source.body.results[i]->type;
        plan_.outputs.push_back({source.outputs[i], add_tensor(plan_, type.dtype, type.shape)});
        plan_.tensors.back().update_of = patched->second[0].base;
        continue;
      }
      TensorId tensor = tensor_for_cpu(results[i]);
      if (plan_.tensors[tensor].layout.dtype != results[i]->type.dtype) {
        const Copy copy{tensor, add_tensor(plan_, results[i]->type.dtype, shape_of(results[i]))};
        plan_.steps.emplace_back(copy);
        tensor = copy.to;
      }
      plan_.outputs.push_back({source.outputs[i], tensor});
    }
    add_state_writes();
    if (plan_.guard) {
      watch_inputs_of_cpu(*plan_.guard);
      watch_masks(*plan_.guard);
      watch_outputs(*plan_.guard);
    }
    return std::move(plan_);
  }

 private:
  const std::map<std::size_t, Patches>& output_patches() const {
    return compilation_.prepared().output_patches;
  }

  // After a logarithm or a softmax on the CPU, the engine's peaks no longer tell an input's size.
  void watch_inputs_of_cpu(GuardPlan& guard) const {
    const Prepared& prepared = compilation_.prepared();
    for (const PlanPort& input : plan_.inputs) {
      const ValuePtr& param = prepared.body.params[input.tensor];
      if (!is_float_tensor(param) || masks_.contains(param.get()) ||
          read_on_engine_.contains(param.get()))
        continue;
      PlanWatch& watch =
          guard.watches.emplace_back(PlanWatch{.kind = Watch::Kind::Input, .source = input.tensor});
      if (prepared.planned.contains(param)) watch.planned = prepared.planned.at(param).magnitudes;
    }
  }

  // The engine raises a row that is low throughout, but only after its port has rounded it.
  void watch_masks(GuardPlan& guard) const {
    for (const PlanPort& input : plan_.inputs) {
      const ValuePtr& param = compilation_.prepared().body.params[input.tensor];
      if (param->type.dtype != DType::Float32 || !masks_.contains(param.get()) ||
          !read_on_engine_.contains(param.get()))
        continue;
      const bool is_whole = keeps_its_rows(compilation_.prepared().body, param);
      guard.watches.push_back(
          {.kind = is_whole ? Watch::Kind::Mask : Watch::Kind::CutMask, .source = input.tensor});
    }
  }

  void watch_outputs(GuardPlan& guard) const {
    const Prepared& prepared = compilation_.prepared();
    const UseDef ir(prepared.body);
    const std::vector<bool> telling = find_outputs_of_telling_size(compilation_.source());
    for (std::size_t i = 0; i < telling.size(); ++i) {
      if (!telling[i]) continue;
      // A patched output is written only after the verdict.
      const TensorId source = output_patches().contains(i)
                                  ? tensor_for_cpu(prepared.body.results[i])
                                  : plan_.outputs[i].tensor;
      PlanWatch& watch =
          guard.watches.emplace_back(PlanWatch{.kind = Watch::Kind::Output, .source = source});
      if (source == plan_.outputs[i].tensor) watch.output = i;
      const auto planned = prepared.planned.find(ir.producer(prepared.body.results[i])->input("x"));
      if (planned != prepared.planned.end()) watch.planned = planned->second.magnitudes;
    }
  }

  void add_state_writes() {
    const Prepared& prepared = compilation_.prepared();
    const auto tensor_of = [&](std::size_t i) { return tensor_for_cpu(prepared.body.results[i]); };
    for (const Copy& copy : prepared.replacements)
      plan_.steps.emplace_back(Copy{tensor_of(copy.from), copy.to});
    Patches patches = prepared.patches;
    for (const auto& [output, own] : output_patches()) {
      for (const Patch& patch : own) patches.emplace_back(patch).to = plan_.outputs[output].tensor;
    }
    for (Patch& patch : patches) {
      patch.from = tensor_of(patch.from);
      for (auto* position : {&patch.begin.tensor, &patch.end.tensor, &patch.indices}) {
        if (*position) *position = tensor_of(**position);
      }
    }
    if (!patches.empty()) plan_.steps.emplace_back(std::move(patches));
  }

  TensorId add_surface(const ValuePtr& value) {
    const auto own = own_.find(value.get());
    const bool shares = own != own_.end() && value->type.dtype == DType::Float16;
    const TensorId id = shares ? own->second : add_tensor(plan_, DType::Float16, shape_of(value));
    PortForm form = port_form(value->type, compilation_.target()).value();
    plan_.tensors[id].engine_shape = std::move(form.shape);
    plan_.tensors[id].last_axis_is_channels = form.last_axis_is_channels;
    return surfaces_[value.get()] = id;
  }

  TensorId tensor_for_cpu(const ValuePtr& value) const {
    const auto own = own_.find(value.get());
    return own != own_.end() ? own->second : surfaces_.at(value.get());
  }

  void add_segment(std::size_t index) {
    const Cluster& cluster = compilation_.clusters()[index];
    const bool on_engine = cluster.device == Device::Ane;
    Segment segment{cluster.device};
    std::vector<TypedPort> inputs;
    std::vector<TypedPort> outputs;
    for (const ValuePtr& value : cluster.inputs) {
      segment.inputs.push_back(on_engine ? surfaces_.at(value.get()) : tensor_for_cpu(value));
      inputs.push_back({value, plan_.tensors[segment.inputs.back()].layout.dtype});
    }
    for (const ValuePtr& value : cluster.outputs) {
      const auto add_output = [&](TensorId id) {
        if (!segment.outputs.empty() && segment.outputs.back() == id) return;
        segment.outputs.push_back(id);
        outputs.push_back({value, plan_.tensors[id].layout.dtype});
      };
      if (!on_engine && read_on_cpu_.contains(value.get())) {
        add_output(own_[value.get()] = add_tensor(plan_, value->type.dtype, shape_of(value)));
      }
      if (on_engine || read_on_engine_.contains(value.get())) add_output(add_surface(value));
    }

    (on_engine ? segment.fallback : segment.function) =
        compilation_.cpu_function(cluster, inputs, outputs);
    if (on_engine) segment.function = compilation_.engine_function(index);
    if (on_engine && plan_.guard) add_watches(*plan_.guard, index, segment);
    segment.reason = explain(compilation_, index);
    plan_.steps.emplace_back(std::move(segment));
  }

  void add_watches(GuardPlan& guard, std::size_t index, Segment& segment) {
    const Cluster& cluster = compilation_.clusters()[index];
    const Watches& watches = compilation_.watches(index);
    const auto add = [&](const Watch& watch) -> PlanWatch& {
      PlanWatch& added =
          guard.watches.emplace_back(PlanWatch{watch.kind, watch.has_low, watch.planned});
      if (watch.kind != Watch::Kind::Floor && std::ranges::count(cluster.inputs, watch.value) > 0)
        added.source = tensor_for_cpu(watch.value);
      return added;
    };
    // Padding or silence leaves the peak as it is, and a table's error larger beside the rest.
    for (const auto* list : {&watches.reported, &watches.scanned}) {
      for (Watch bulk : *list) {
        if (!guard.minds_shrinking || bulk.kind != Watch::Kind::Input ||
            std::ranges::count(cluster.inputs, bulk.value) == 0) {
          continue;
        }
        bulk.kind = Watch::Kind::Bulk;
        if (bulk.planned) bulk.planned->lowest_peak = bulk.planned->typical;
        add(bulk);
      }
    }
    std::ranges::for_each(watches.scanned, add);
    std::int64_t channels = 0;
    for (const Watch& watch : watches.reported) {
      PlanWatch& added = add(watch);
      added.extremes = plan_.tensors.size();
      added.channel = std::exchange(channels, channels + 1 + watch.has_low);
    }
    if (channels > 0) {
      segment.outputs.push_back(add_tensor(plan_, DType::Float16, {1, channels, 1, 1}));
      // The CPU does not overflow, and so reports zeros.
      mil::Function& fallback = segment.fallback;
      const ValuePtr zeros = mil::make_value(
          mil::make_constant(DType::Float16, {1, channels, 1, 1},
                             std::vector<float>(static_cast<std::size_t>(channels))));
      fallback.body.ops.push_back(mil::with_results({"identity", {{"x", zeros}}}));
      fallback.body.results.push_back(fallback.body.ops.back().results[0]);
      fallback.outputs.emplace_back("extremes");
    }
    guard.risks.insert(guard.risks.end(), watches.risks.begin(), watches.risks.end());
    guard.room = guard.room && watches.room ? std::min(guard.room, watches.room) : std::nullopt;
  }

  const Compilation& compilation_;
  Plan plan_;
  ValueSet masks_;
  ValueSet read_on_cpu_;
  ValueSet read_on_engine_;
  std::unordered_map<const mil::Value*, TensorId> own_;
  std::unordered_map<const mil::Value*, TensorId> surfaces_;
};

}  // namespace

void PlanTensor::fix_layout(const backends::Layout& fixed, const backends::Backend& backend) {
  port = fixed;
  allocator = backend.device() == Device::Cpu ? nullptr : &backend;
  if (engine_shape.empty()) {
    layout = fixed;
    return;
  }
  layout.size = fixed.size;
  // The last axis lies on the port's width or channels; all the others together on its rows.
  const Shape order = last_axis_is_channels ? Shape{0, 2, 3, 1} : Shape{0, 1, 2, 3};
  auto axis = order.rbegin();
  std::int64_t used = 1;
  for (std::size_t i = layout.shape.size(); i-- > 0;) {
    while (layout.shape[i] > 1 && used == engine_shape[static_cast<std::size_t>(*axis)]) {
      ++axis;
      used = 1;
    }
    layout.strides[i] = fixed.strides[static_cast<std::size_t>(*axis)] * used;
    used *= layout.shape[i];
  }
}

std::vector<Segment*> Plan::segments() {
  std::vector<Segment*> found;
  for (Step& step : steps) {
    if (auto* segment = std::get_if<Segment>(&step)) found.push_back(segment);
  }
  return found;
}

Plan make_plan(mil::Function function, const PlanOptions& options) {
  if (options.chip && options.verbatim) {
    return single_segment(std::move(function), Device::Ane, "the program runs as it was written");
  }
  if (!options.verbatim) require_static_shapes(function);
  return single_segment(std::move(function), Device::Cpu, options.cpu_reason);
}

Plan make_plan(const Compilation& compilation) {
  const mil::Function& function = compilation.source();
  const std::vector<Cluster>& clusters = compilation.clusters();
  if (clusters.empty()) return single_segment(function, Device::Cpu, "the model computes nothing");
  // With nothing for the engine, the model runs as it was written.
  if (clusters.size() == 1 && clusters[0].device == Device::Cpu)
    return single_segment(function, Device::Cpu, explain(compilation, 0));
  return PlanBuilder(compilation).build();
}

}  // namespace aneext::compiler
