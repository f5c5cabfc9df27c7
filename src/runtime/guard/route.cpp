#include "runtime/guard/route.hpp"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <iterator>
#include <utility>

#include "core/half.hpp"
#include "runtime/guard/mask_rounding.hpp"

namespace aneext::runtime {
namespace {

class ForgivingStep final : public backends::HostBinding {
 public:
  ForgivingStep(std::unique_ptr<backends::Binding> step, std::exception_ptr& error, bool is_first)
      : step_(std::move(step)), error_(error), is_first_(is_first) {}

  backends::RunReport run() override {
    backends::RunReport report;
    attempt([&] { report = step_->run(); });
    return report;
  }

  std::vector<backends::OpTiming> profile() override {
    std::vector<backends::OpTiming> timings;
    attempt([&] { timings = step_->profile(); });
    return timings;
  }

 private:
  template <class Work>
  void attempt(const Work& work) {
    if (error_ && !is_first_) return;
    error_ = nullptr;
    try {
      work();
    } catch (const InputError&) {
      error_ = std::current_exception();
    }
  }

  std::unique_ptr<backends::Binding> step_;
  std::exception_ptr& error_;
  bool is_first_;
};

bool is_commit(const compiler::Plan& plan, const compiler::Step& step) {
  const auto* copy = std::get_if<compiler::Copy>(&step);
  return copy != nullptr
             ? std::ranges::count(plan.states, copy->to, &compiler::PlanPort::tensor) > 0
             : std::holds_alternative<compiler::Patches>(step);
}

bool is_patched(const compiler::Plan& plan, TensorId output) {
  return plan.tensors[output].update_of &&
         std::holds_alternative<compiler::Patches>(plan.steps.back());
}

float read_half(const std::byte* at) {
  std::uint16_t bits = 0;
  std::memcpy(&bits, at, sizeof bits);
  return half_to_float(bits);
}

}  // namespace

Route::Route(std::shared_ptr<LoadedPlan> loaded, PortViews ports)
    : loaded_(std::move(loaded)), ports_(std::move(ports)), storage_(loaded_->plan) {
  storage_.give_parameters(*loaded_);
  bind_steps();
  commits_ = bind_commits(ports_.outputs, ports_.states);
  locate_readings();
}

// A carried cache may share its input's memory, which a run that is repeated must find unchanged.
bool Route::waits_for_commit(std::size_t output) const {
  const compiler::Plan& plan = loaded_->plan;
  const TensorId id = plan.outputs[output].tensor;
  if (plan.tensors[id].update_of) return is_patched(plan, id);
  return std::ranges::count(ports_.inputs, ports_.outputs[output].buffer, &backends::View::buffer) >
         0;
}

void Route::bind_steps() {
  const compiler::Plan& plan = loaded_->plan;
  std::vector<BoundStep> copies_out;
  const auto attach = [&](const std::vector<compiler::PlanPort>& ports,
                          const std::vector<backends::View>& views, bool are_outputs) {
    for (std::size_t i = 0; i < ports.size(); ++i) {
      if (are_outputs && waits_for_commit(i)) continue;
      const TensorId id = ports[i].tensor;
      if (misfit(views[i], plan.tensors[id]).empty() && !plan.tensors[id].is_written_in_place) {
        storage_.give(id, views[i]);
      } else if (are_outputs) {
        copies_out.push_back({bind_copy(storage_.view(id), views[i], ports[i].name)});
      } else {
        steps_.push_back({bind_copy(views[i], storage_.view(id), ports[i].name)});
      }
    }
  };
  attach(plan.inputs, ports_.inputs, false);
  attach(plan.states, ports_.states, false);
  attach(plan.outputs, ports_.outputs, true);
  for (const compiler::Step& step : plan.steps) {
    if (!is_commit(plan, step)) steps_.push_back(bind_step(*loaded_, step, storage_));
  }
  std::ranges::move(copies_out, std::back_inserter(steps_));

  bool is_first = true;
  for (BoundStep& step : steps_) {
    if (!loaded_->envelope || step.async_backend() != nullptr) continue;
    step.binding = std::make_unique<ForgivingStep>(std::move(step.binding), error_,
                                                   std::exchange(is_first, false));
  }
}

std::vector<BoundStep> Route::bind_commits(std::span<const backends::View> outputs,
                                           std::span<const backends::View> states) const {
  const compiler::Plan& plan = loaded_->plan;
  Storage storage = storage_;
  std::vector<BoundStep> commits;
  for (std::size_t i = 0; i < states.size(); ++i) {
    const TensorId id = plan.states[i].tensor;
    if (plan.tensors[id].is_written_in_place)
      commits.push_back({bind_copy(storage.view(id), states[i], plan.states[i].name)});
    storage.give(id, states[i]);
  }
  for (std::size_t i = 0; i < plan.inputs.size(); ++i)
    storage.give(plan.inputs[i].tensor, ports_.inputs[i]);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (is_patched(plan, plan.outputs[i].tensor)) storage.give(plan.outputs[i].tensor, outputs[i]);
  }
  for (const compiler::Step& step : plan.steps) {
    if (is_commit(plan, step)) commits.push_back(bind_step(*loaded_, step, storage));
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const compiler::PlanPort& port = plan.outputs[i];
    if (waits_for_commit(i) && !is_patched(plan, port.tensor))
      commits.push_back({bind_copy(storage.view(port.tensor), outputs[i], port.name)});
  }
  return commits;
}

void Route::locate_readings() {
  const compiler::Plan& plan = loaded_->plan;
  if (!plan.guard) return;
  // A run makes the next one's states itself, so their growth shows in its own watches.
  std::vector<TensorId> fed_back;
  if (!plan.guard->minds_growth &&
      std::ranges::all_of(plan.guard->risks, &compiler::Risk::is_seen)) {
    for (const compiler::PlanPort& state : plan.states) fed_back.push_back(state.tensor);
    for (std::size_t i = 0; i < plan.inputs.size(); ++i) {
      if (ports_.is_carried[i]) fed_back.push_back(plan.inputs[i].tensor);
    }
  }
  for (const compiler::PlanWatch& watch : plan.guard->watches) {
    Reading& reading = readings_.emplace_back();
    reading.kind = watch.kind;
    reading.output = watch.output;
    if (const std::optional<TensorId> source = watch.source) {
      reading.source = storage_.view(*source);
      reading.is_fed_back = std::ranges::count(fed_back, *source) > 0;
    }
    if (!watch.extremes) continue;
    const backends::View& extremes = storage_.view(*watch.extremes);
    const std::int64_t stride = extremes.layout.strides[1];
    reading.high = extremes.buffer->data() + watch.channel * stride;
    if (watch.has_low) reading.low = reading.high + stride;
  }
}

Extremes Route::read(const Reading& reading) const {
  if (reading.kind == compiler::Watch::Kind::Bulk && reading.source)
    return {mean_magnitude(*reading.source)};
  if (reading.kind == compiler::Watch::Kind::Mask && reading.source)
    return {mask_rounding(*reading.source)};
  if (reading.kind == compiler::Watch::Kind::CutMask && reading.source)
    return {cut_mask_rounding(*reading.source)};
  if (reading.kind == compiler::Watch::Kind::Output && reading.source) {
    // What the model makes of padding would hide real rows that are tiny.
    const TrueShapes* shapes = true_shapes();
    const Shape& shape = shapes != nullptr && reading.output ? shapes->outputs[*reading.output]
                                                             : reading.source->layout.shape;
    const Extremes found = extremes_in_corner(*reading.source, shape, compiler::kSoundPeak);
    // An infinity there is for the other watches to judge.
    return {found.is_finite() ? found.peak() : compiler::kSoundPeak};
  }
  Extremes extremes;
  if (reading.high != nullptr) extremes.high = read_half(reading.high);
  if (reading.low != nullptr) extremes.low = read_half(reading.low);
  // It may only have been rounded to zeros.
  return extremes.is_zero() && reading.source ? extremes_of(*reading.source) : extremes;
}

float Route::filled_share(std::size_t input) const {
  if (true_shapes() == nullptr) return 1;
  const std::int64_t whole =
      std::max<std::int64_t>(element_count(ports_.inputs[input].layout.shape), 1);
  return static_cast<float>(element_count(true_shapes()->inputs[input])) /
         static_cast<float>(whole);
}

bool Route::holds_news(std::size_t input) const {
  return !loaded_->envelope->has_seen_input(input, filled_share(input)) &&
         !extremes_of(ports_.inputs[input]).is_zero();
}

bool Route::is_all_zeros() const {
  const auto is_zero = [](const backends::View& view) { return extremes_of(view).is_zero(); };
  return std::ranges::all_of(ports_.inputs, is_zero) && std::ranges::all_of(ports_.states, is_zero);
}

bool Route::is_admitted() const {
  return !error_ && (is_in_envelope() || (loaded_->envelope->admits_zeros() && is_all_zeros()));
}

bool Route::is_in_envelope() const {
  const Envelope& envelope = *loaded_->envelope;
  if (envelope.is_empty()) return false;
  for (std::size_t i = 0; i < readings_.size(); ++i) {
    const Extremes extremes = read(readings_[i]);
    const bool has_only_grown =
        readings_[i].is_fed_back && extremes.is_finite() && extremes.peak() >= compiler::kSoundPeak;
    if (!has_only_grown && !envelope.admits(i, extremes)) return false;
  }
  for (std::size_t i = 0; i < ports_.inputs.size(); ++i) {
    if (!ports_.is_carried[i] && holds_news(i)) return false;
  }
  return true;
}

bool Route::saw_infinity() const {
  return std::ranges::any_of(readings_,
                             [this](const Reading& reading) { return !read(reading).is_finite(); });
}

void Route::widen_envelope(double error, double room) const {
  Envelope& envelope = *loaded_->envelope;
  for (std::size_t i = 0; i < readings_.size(); ++i)
    envelope.widen(i, read(readings_[i]), error, room);
  for (std::size_t i = 0; i < ports_.inputs.size(); ++i) {
    if (holds_news(i)) envelope.mark_input_seen(i, filled_share(i));
  }
  envelope.mark_checked();
}

void Route::commit() const {
  for (const BoundStep& step : commits_) step.binding->run();
}

std::vector<backends::View> Route::results() const {
  std::vector<backends::View> copies;
  for (const auto* views : {&ports_.outputs, &ports_.states}) {
    for (const backends::View& view : *views)
      copies.push_back(dense_copy(array_of(view), view.layout.dtype, "tensor", ""));
  }
  const std::size_t outputs = ports_.outputs.size();
  const std::span all(copies);
  for (const BoundStep& step : bind_commits(all.first(outputs), all.subspan(outputs)))
    step.binding->run();
  return copies;
}

}  // namespace aneext::runtime
