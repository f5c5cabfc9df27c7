#include "runtime/request_builder.hpp"

#include <algorithm>
#include <utility>

#include "core/dtype.hpp"
#include "runtime/names.hpp"
#include "runtime/stages/staged_step.hpp"
#include "runtime/views.hpp"

namespace aneext::runtime {
namespace {

using Ports = std::vector<compiler::PlanPort>;

/// Whether two indices may lead to the same memory, as in a broadcast array.
bool may_repeat_elements(const backends::Layout& layout) {
  if (element_count(layout.shape) == 0) return false;
  std::vector<std::pair<std::int64_t, std::int64_t>> axes;
  for (std::size_t axis = 0; axis < layout.shape.size(); ++axis) {
    if (layout.shape[axis] > 1) axes.emplace_back(layout.strides[axis], layout.shape[axis]);
  }
  std::ranges::sort(axes);
  auto reach = static_cast<std::int64_t>(item_size(layout.dtype));
  for (const auto& [stride, size] : axes) {
    if (stride < reach) return true;
    reach += stride * (size - 1);
  }
  return false;
}

/// How many times the steps read or write each whole tensor.
std::vector<int> count_uses(const compiler::Plan& plan) {
  std::vector<int> uses(plan.tensors.size());
  for (const compiler::Step& step : plan.steps) {
    if (const auto* copy = std::get_if<compiler::Copy>(&step)) {
      for (const TensorId id : {copy->from, copy->to}) ++uses[id];
    } else if (const auto* segment = std::get_if<compiler::Segment>(&step)) {
      for (const TensorId id : segment->inputs) ++uses[id];
      for (const TensorId id : segment->outputs) ++uses[id];
    } else {
      for (const compiler::Patch& patch : std::get<compiler::Patches>(step)) {
        if (patch.base) ++uses[*patch.base];
      }
    }
  }
  return uses;
}

bool is_brief(const compiler::Plan& plan) {
  constexpr std::size_t kMaxSteps = 8;
  constexpr std::size_t kMaxCopyBytes = 16 << 10;
  const auto is_brief_step = [&](const compiler::Step& step) {
    if (const auto* segment = std::get_if<compiler::Segment>(&step))
      return segment->executable->is_brief();
    if (const auto* copy = std::get_if<compiler::Copy>(&step))
      return plan.tensors[copy->from].layout.size <= kMaxCopyBytes;
    return std::get<compiler::Patches>(step).size() <= kMaxSteps;
  };
  return plan.steps.size() <= kMaxSteps && std::ranges::all_of(plan.steps, is_brief_step);
}

std::shared_ptr<const compiler::Plan> ports_now(const SpecializedProgram& specialized) {
  const BriefLock lock;
  return specialized.ports;
}

class RequestBuilder {
 public:
  explicit RequestBuilder(const SpecializedProgram& specialized)
      : specialized_(specialized),
        ports_(ports_now(specialized)),
        plan_(*ports_),
        inputs_(plan_.inputs),
        outputs_(plan_.outputs),
        states_(plan_.states),
        storage_(plan_) {
    if (!specialized.plan) return;
    storage_.give_parameters(*specialized.plan);
    for (const compiler::Step& step : specialized.plan->plan.steps) steps_.push_back(&step);
  }

  void bind(const std::map<std::string, Tensor>& given) {
    for (const auto& [name, tensor] : given) {
      const auto [id, written] = find_port(name);
      const compiler::PlanTensor& storage = plan_.tensors[id];
      const compiler::PlanTensor wanted =
          specialized_.ports_follow_plan ? compiler::PlanTensor{storage.layout} : storage;
      if (const std::string cause = misfit(tensor.view(), wanted); !cause.empty())
        fail<InputError>("cannot bind ", quote(name), ": ", cause);
      storage_.give(id, tensor.view());
      bound_.push_back({&name, &tensor, id, written});
    }
  }

  void carry(const std::map<std::string, std::string>& pairs) {
    std::map<std::string, std::string> output_of;
    for (const auto& [output, input] : pairs) {
      const TensorId from = outputs_[require_name(outputs_, output, "output")].tensor;
      const TensorId to = inputs_[require_name(inputs_, input, "input")].tensor;
      const backends::Layout& a = plan_.tensors[from].layout;
      const backends::Layout& b = plan_.tensors[to].layout;
      if (a.shape != b.shape || (a.dtype != b.dtype && !(is_float(a.dtype) && is_float(b.dtype)))) {
        fail<InputError>("cannot carry ", quote(output), ", ", a.dtype, " ", a.shape, ", to ",
                         quote(input), ", ", b.dtype, " ", b.shape);
      }
      if (!output_of.emplace(input, output).second) {
        fail<InputError>("cannot carry both ", quote(output_of[input]), " and ", quote(output),
                         " to ", quote(input));
      }
      // A copy, not a swap, so that a view of the state stays valid across runs.
      const bool is_bound = std::ranges::count(bound_, from, &Bound::id) > 0;
      const bool in_place = plan_.tensors[from].update_of == to && !is_bound;
      if (in_place) storage_.give(from, view(to));
      carried_.push_back({from, to, input, in_place});
      for (Bound& bound : bound_) bound.written |= bound.id == to;
    }
    for (const compiler::PlanPort& input : inputs_) {
      if (output_of.contains(input.name)) states_.push_back(input);
    }
    std::erase_if(inputs_, [&](const auto& port) { return output_of.contains(port.name); });
    std::erase_if(outputs_, [&](const auto& port) { return pairs.contains(port.name); });
  }

  /// A run would give wrong answers if it wrote memory that it also reads or writes elsewhere.
  void refuse_aliasing() const {
    for (const Bound& target : bound_) {
      if (!target.written) continue;
      if (may_repeat_elements(target.tensor->view().layout)) {
        fail<InputError>("cannot bind ", quote(*target.name), ": runs write it, and its elements ",
                         "overlap one another");
      }
      for (const Bound& other : bound_) {
        if (&other != &target &&
            ranges_overlap(array_of(target.tensor->view()), array_of(other.tensor->view()))) {
          fail<InputError>("cannot bind ", quote(*target.name), " and ", quote(*other.name),
                           " to the same memory; carry feeds an output back to an input");
        }
      }
    }
  }

  /// One mapping for all the large ports, which a call that works in place never touches.
  void map_ports_together() {
    std::vector<std::pair<TensorId, std::size_t>> offsets;
    std::size_t bytes = 0;
    for (const Ports* ports : {&inputs_, &outputs_}) {
      for (const compiler::PlanPort& port : *ports) {
        const compiler::PlanTensor& tensor = plan_.tensors[port.tensor];
        if (tensor.port || tensor.layout.size < backends::kMappedBytes) continue;
        offsets.emplace_back(port.tensor, bytes);
        bytes += (tensor.layout.size + 63) / 64 * 64;
      }
    }
    if (offsets.size() < 2) return;
    const std::shared_ptr<backends::Buffer> whole = backends::allocate_host(bytes);
    for (const auto& [id, offset] : offsets) {
      const backends::Layout& layout = plan_.tensors[id].layout;
      storage_.give(id, {part_of(whole, offset, layout.size), layout});
    }
  }

  /// Makes the surface itself the port, wherever an fp32 port is only converted to or from it.
  void skip_port_conversions() {
    const std::vector<int> uses = count_uses(specialized_.plan->plan);
    const auto skip = [&](Ports& ports, TensorId port_side, TensorId far_side) {
      const auto port = std::ranges::find(ports, port_side, &compiler::PlanPort::tensor);
      // A state or a parameter may change before the results are read.
      const bool changes = specialized_.plan->shared.contains(far_side) ||
                           std::ranges::count(states_, far_side, &compiler::PlanPort::tensor) > 0;
      const bool only_converted = port != ports.end() && uses[port_side] == 1 &&
                                  plan_.tensors[port_side].layout.dtype == DType::Float32 &&
                                  plan_.tensors[far_side].port && !changes;
      if (only_converted) port->tensor = far_side;
      return only_converted;
    };
    std::erase_if(steps_, [&](const compiler::Step* step) {
      const auto* copy = std::get_if<compiler::Copy>(step);
      // Only the copy lets a mask overflow.
      return copy != nullptr && !copy->is_mask &&
             (skip(inputs_, copy->from, copy->to) || skip(outputs_, copy->to, copy->from));
    });
  }

  std::shared_ptr<RequestState> build(bool is_pooled) {
    auto request = std::make_shared<RequestState>(specialized_.core);
    if (specialized_.whole) {
      request->steps.push_back({std::make_unique<StagedStep>(
          specialized_.whole, *request, views_at(plan_.inputs), views_at(plan_.states),
          is_pooled ? std::vector<backends::View>{} : views_at(plan_.outputs))});
    }
    for (const compiler::Step* step : steps_)
      request->steps.push_back(bind_step(*specialized_.plan, *step, storage_));
    // A patch can read an input, so the carries, which overwrite inputs, come last.
    const std::size_t own_steps = request->steps.size();
    for (const Carry& carry : carried_) {
      if (carry.in_place) continue;
      request->steps.push_back(
          {bind_copy(view(carry.from), view(carry.to), cat("input ", quote(carry.input)))});
    }
    if (specialized_.guard) {
      request->guarded = {.guard = specialized_.guard.get(),
                          .ports = {views_at(plan_.inputs),
                                    views_at(plan_.outputs),
                                    views_at(plan_.states),
                                    {},
                                    &request->true_shapes},
                          .carries = request->steps.size() - own_steps};
      for (const compiler::PlanPort& input : plan_.inputs)
        request->guarded.ports.is_carried.push_back(
            std::ranges::count(carried_, input.tensor, &Carry::to) > 0);
      request->follow_guard();
    }
    request->inputs = tensors_at(inputs_);
    request->outputs = tensors_at(outputs_);
    request->states = tensors_at(states_);
    for (const compiler::PlanPort& output : outputs_) {
      const TensorId declared = plan_.outputs[find_name(plan_.outputs, output.name)].tensor;
      request->result_dtypes.push_back(plan_.tensors[declared].layout.dtype);
    }
    request->brief = specialized_.plan && is_brief(specialized_.plan->plan);
    return request;
  }

  void assign_footprints(RequestState& request) {
    std::vector<Footprint::Use> uses;
    const auto add = [&](const Ports& ports, bool reads, bool writes) {
      for (const auto& port : ports) {
        const auto& used = view(port.tensor);
        uses.push_back({used.buffer, used.layout.extent(), reads, writes});
      }
    };
    add(inputs_, true, false);
    add(plan_.outputs, false, true);  // Those that are carried too.
    add(states_, true, true);
    request.footprint.assign(std::exchange(uses, {}));
    add(states_, false, true);
    request.reset_footprint.assign(std::move(uses));
  }

 private:
  struct Bound {
    const std::string* name;
    const Tensor* tensor;
    TensorId id;
    bool written;
  };

  struct Carry {
    TensorId from;
    TensorId to;
    std::string input;
    bool in_place;  ///< The two share their memory.
  };

  /// The port's tensor, and whether runs write it.
  std::pair<TensorId, bool> find_port(const std::string& name) const {
    for (const Ports* ports : {&inputs_, &states_, &outputs_}) {
      const std::size_t index = find_name(*ports, name);
      if (index < ports->size()) return {(*ports)[index].tensor, ports != &inputs_};
    }
    fail<InputError>("cannot bind ", quote(name), ": the inputs are ", list_names(inputs_),
                     "; the outputs, ", list_names(outputs_), "; the states, ",
                     list_names(states_));
  }

  const backends::View& view(TensorId id) { return storage_.view(id); }

  std::vector<backends::View> views_at(const Ports& ports) {
    std::vector<backends::View> views;
    views.reserve(ports.size());
    for (const auto& port : ports) views.push_back(view(port.tensor));
    return views;
  }

  std::vector<NamedTensor> tensors_at(const Ports& ports) {
    std::vector<NamedTensor> tensors;
    tensors.reserve(ports.size());
    for (const auto& port : ports) tensors.push_back({port.name, tensor_of(view(port.tensor))});
    return tensors;
  }

  const SpecializedProgram& specialized_;
  const std::shared_ptr<const compiler::Plan> ports_;
  const compiler::Plan& plan_;
  Ports inputs_;
  Ports outputs_;
  Ports states_;
  std::vector<const compiler::Step*> steps_;
  std::vector<Carry> carried_;
  Storage storage_;
  std::vector<Bound> bound_;
};

}  // namespace

std::shared_ptr<RequestState> build_request(const std::shared_ptr<SpecializedProgram>& specialized,
                                            const RequestOptions& options) {
  for (const TensorSpec& output : specialized->outputs) {
    if (is_static(output.shape)) continue;
    fail<InputError>(
        "a request has fixed shapes, but those of this program depend on the values of a run: "
        "output ",
        quote(output.name), " is ", output.shape,
        "; call the program, or submit arrays to its queue");
  }
  RequestBuilder builder(*specialized);
  builder.bind(options.bind);
  builder.carry(options.carry);
  builder.refuse_aliasing();
  std::shared_ptr<RequestState> request = builder.build(false);
  builder.assign_footprints(*request);
  request->specialized = specialized;
  return request;
}

std::shared_ptr<RequestState> build_pooled_request(const SpecializedProgram& specialized) {
  RequestBuilder builder(specialized);
  // The CPU may have to repeat a guarded run, and to give what fp16 cannot hold.
  if (specialized.plan) builder.skip_port_conversions();
  const bool is_one_step = specialized.plan && specialized.plan->plan.steps.size() == 1;
  if (is_one_step) builder.map_ports_together();
  std::shared_ptr<RequestState> request = builder.build(true);
  if (is_one_step && request->steps.size() == 1)
    request->in_place = InPlacePorts(specialized.plan->plan, *request->steps[0].binding);
  return request;
}

}  // namespace aneext::runtime
