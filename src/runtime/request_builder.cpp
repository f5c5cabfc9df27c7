#include "runtime/request_builder.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "core/dtype.hpp"
#include "runtime/names.hpp"
#include "runtime/patches.hpp"
#include "runtime/views.hpp"

namespace aneext::runtime {
namespace {

using Ports = std::vector<compiler::NamedTensor>;

bool same_addressing(const backends::Layout& a, const backends::Layout& b) {
  for (std::size_t axis = 0; axis < a.shape.size(); ++axis) {
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

/// Whether two indices may lead to the same memory, as in a broadcast array.
bool may_repeat_elements(const backends::Layout& layout) {
  if (element_count(layout.shape) == 0) return false;
  std::vector<std::pair<std::int64_t, std::int64_t>> axes;
  for (std::size_t axis = 0; axis < layout.shape.size(); ++axis) {
    if (layout.shape[axis] > 1) axes.emplace_back(layout.strides[axis], layout.shape[axis]);
  }
  std::sort(axes.begin(), axes.end());
  auto reach = static_cast<std::int64_t>(item_size(layout.dtype));
  for (const auto& [stride, size] : axes) {
    if (stride < reach) return true;
    reach += stride * (size - 1);
  }
  return false;
}

void require_fit(const std::string& name, const backends::View& given,
                 const Variant::Storage& storage) {
  const backends::Layout& wanted = storage.layout;
  const auto refuse = [&](const std::string& cause) {
    fail<InputError>("cannot bind ", quote(name), ": ", cause);
  };
  if (given.layout.dtype != wanted.dtype || given.layout.shape != wanted.shape) {
    refuse(cat("expected ", wanted.dtype, " ", wanted.shape, ", got ", given.layout.dtype, " ",
               given.layout.shape));
  }
  if (storage.surface && given.buffer->surface() == nullptr) {
    refuse("the engine needs a surface, and this tensor is in ordinary memory");
  }
  if (!storage.port) return;
  if (!same_addressing(given.layout, wanted)) {
    refuse(cat("the engine needs the strides ", wanted.strides, ", got ", given.layout.strides));
  }
  if (given.buffer->size() < storage.port->size) {
    refuse(cat("the engine needs ", storage.port->size, " bytes, got ", given.buffer->size()));
  }
}

class RequestBuilder {
 public:
  explicit RequestBuilder(const Variant& variant)
      : variant_(variant),
        inputs_(variant.inputs),
        outputs_(variant.outputs),
        states_(variant.states),
        steps_(variant.steps),
        views_(variant.tensors.size()) {}

  void bind(const std::map<std::string, Tensor>& given) {
    for (const auto& [name, tensor] : given) {
      const auto [id, written] = find_port(name);
      require_fit(name, tensor.view(), variant_.tensors[id]);
      views_[id] = tensor.view();
      bound_.push_back({&name, &tensor, id, written});
    }
  }

  void carry(const std::map<std::string, std::string>& pairs) {
    std::map<std::string, std::string> output_of;
    for (const auto& [output, input] : pairs) {
      const TensorId from = outputs_[require_name(outputs_, output, "output")].tensor;
      const TensorId to = inputs_[require_name(inputs_, input, "input")].tensor;
      const backends::Layout& a = variant_.tensors[from].layout;
      const backends::Layout& b = variant_.tensors[to].layout;
      if (a.shape != b.shape || (a.dtype != b.dtype && !(is_float(a.dtype) && is_float(b.dtype)))) {
        fail<InputError>("cannot carry ", quote(output), ", ", a.dtype, " ", a.shape, ", to ",
                         quote(input), ", ", b.dtype, " ", b.shape);
      }
      if (!output_of.emplace(input, output).second) {
        fail<InputError>("cannot carry both ", quote(output_of[input]), " and ", quote(output),
                         " to ", quote(input));
      }
      // A copy, not a swap, so that a view of the state stays valid across runs.
      steps_.push_back({nullptr, {from}, {to}});
      for (Bound& bound : bound_) bound.written |= bound.id == to;
    }
    for (const compiler::NamedTensor& input : inputs_) {
      if (output_of.contains(input.name)) states_.push_back(input);
    }
    std::erase_if(inputs_, [&](const auto& port) { return output_of.contains(port.name); });
    for (const compiler::NamedTensor& output : outputs_) {
      if (pairs.contains(output.name)) hidden_outputs_.push_back(output);
    }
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

  /// Makes the surface itself the port, wherever an fp32 port is only converted to or from it.
  void skip_port_conversions() {
    const auto skip = [&](Ports& ports, TensorId port_side, TensorId far_side) {
      const Variant::Storage& storage = variant_.tensors[port_side];
      const auto port = std::find_if(ports.begin(), ports.end(),
                                     [&](const auto& item) { return item.tensor == port_side; });
      const Variant::Storage& surface = variant_.tensors[far_side];
      // A state or a parameter may change before the results are read.
      const bool changes =
          surface.shared || std::any_of(states_.begin(), states_.end(),
                                        [&](const auto& item) { return item.tensor == far_side; });
      const bool only_converted = port != ports.end() && storage.uses == 1 &&
                                  storage.layout.dtype == DType::Float32 && surface.port &&
                                  !changes;
      if (only_converted) port->tensor = far_side;
      return only_converted;
    };
    std::erase_if(steps_, [&](const Variant::Step& step) {
      // Only the copy lets a mask overflow.
      return !step.executable && !step.copies_mask &&
             (skip(inputs_, step.inputs[0], step.outputs[0]) ||
              skip(outputs_, step.outputs[0], step.inputs[0]));
    });
  }

  std::shared_ptr<RequestState> build() {
    auto request = std::make_shared<RequestState>(variant_.core);
    for (const Variant::Step& step : steps_) request->stages.push_back(make_stage(step));
    if (!variant_.patches.empty()) {
      request->stages.push_back({bind_patches(
          variant_.patches, [&](TensorId id) { return view(id); },
          [&](const compiler::Patch& patch) {
            return variant_.describe_copy(patch.from, patch.to);
          })});
    }
    request->inputs = tensors_at(inputs_);
    request->outputs = tensors_at(outputs_);
    request->states = tensors_at(states_);
    for (const compiler::NamedTensor& output : outputs_) {
      const TensorId declared = variant_.outputs[find_name(variant_.outputs, output.name)].tensor;
      request->result_dtypes.push_back(variant_.tensors[declared].layout.dtype);
    }
    request->brief = variant_.brief;
    return request;
  }

  Footprint footprint() {
    Footprint result;
    const auto add = [&](const Ports& ports, bool reads, bool writes) {
      for (const auto& port : ports) {
        const auto& used = view(port.tensor);
        result.uses.push_back({used.buffer, extent_of(used), reads, writes});
      }
    };
    add(inputs_, true, false);
    add(outputs_, false, true);
    add(hidden_outputs_, false, true);
    add(states_, true, true);
    return result;
  }

 private:
  struct Bound {
    const std::string* name;
    const Tensor* tensor;
    TensorId id;
    bool written;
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

  const backends::View& view(TensorId id) {
    const Variant::Storage& storage = variant_.tensors[id];
    std::optional<backends::View>& slot = views_[id];
    if (!slot)
      slot = storage.shared ? *storage.shared : allocate_view(storage.layout, storage.surface);
    return *slot;
  }

  std::vector<backends::View> port_views(const std::vector<TensorId>& ids, bool engine_ports) {
    std::vector<backends::View> views;
    for (const TensorId id : ids) {
      views.push_back(view(id));
      const std::optional<backends::Layout>& port = variant_.tensors[id].port;
      if (engine_ports && port) views.back().layout = *port;
    }
    return views;
  }

  Stage make_stage(const Variant::Step& step) {
    if (!step.executable) {
      const TensorId from = step.inputs[0];
      const TensorId to = step.outputs[0];
      return {bind_copy(view(from), view(to), variant_.describe_copy(from, to), step.copies_mask)};
    }
    return {step.executable->bind(port_views(step.inputs, step.engine_ports),
                                  port_views(step.outputs, step.engine_ports)),
            variant_.placement[static_cast<std::size_t>(step.segment)].device, step.segment};
  }

  std::vector<NamedTensor> tensors_at(const Ports& ports) {
    std::vector<NamedTensor> tensors;
    tensors.reserve(ports.size());
    for (const auto& port : ports) tensors.push_back({port.name, tensor_of(view(port.tensor))});
    return tensors;
  }

  const Variant& variant_;
  Ports inputs_;
  Ports outputs_;
  Ports states_;
  Ports hidden_outputs_;
  std::vector<Variant::Step> steps_;
  std::vector<std::optional<backends::View>> views_;
  std::vector<Bound> bound_;
};

}  // namespace

std::shared_ptr<RequestState> build_request(const std::shared_ptr<Variant>& variant,
                                            const RequestOptions& options) {
  RequestBuilder builder(*variant);
  builder.bind(options.bind);
  builder.carry(options.carry);
  builder.refuse_aliasing();
  std::shared_ptr<RequestState> request = builder.build();
  request->footprint = builder.footprint();
  request->variant = variant;
  return request;
}

std::shared_ptr<RequestState> build_pooled_request(const Variant& variant) {
  RequestBuilder builder(variant);
  builder.skip_port_conversions();
  return builder.build();
}

}  // namespace aneext::runtime
