#include "runtime/program_state.hpp"

#include <algorithm>
#include <utility>

#include "core/limits.hpp"
#include "core/warning.hpp"
#include "runtime/names.hpp"
#include "runtime/stopwatch.hpp"

namespace aneext::runtime {
namespace {

// The whole machine can hold about 126 engine programs.
constexpr std::size_t kEngineVariants = 8;
constexpr std::size_t kCpuVariants = 32;

TensorSpec declared_spec(const char* role, const std::string& name, const mil::Type& type) {
  if ((!type.is_tensor() && !type.is_state()) || type.dtype > DType::Float32) {
    fail("the ", role, " ", quote(name), " is a ", mil::to_string(type),
         "; a port must be a tensor of bool, float16, float32 or integers of 8 to 32 bits");
  }
  return {name, type.shape, type.dtype};
}

bool all_static(const std::vector<TensorSpec>& specs) {
  return std::all_of(specs.begin(), specs.end(),
                     [](const TensorSpec& spec) { return is_static(spec.shape); });
}

void require_shape(const char* role, const TensorSpec& spec, Dims shape) {
  if (!shapes_compatible(spec.shape, shape)) {
    fail<InputError>(role, " ", quote(spec.name), ": expected the shape ", spec.shape, ", got ",
                     shape);
  }
}

bool same_specialization(const compiler::Specialization& a, const compiler::Specialization& b) {
  return a.shapes == b.shapes && std::equal(a.values.begin(), a.values.end(), b.values.begin(),
                                            b.values.end(), [](const auto& x, const auto& y) {
                                              return x.second->data.text() == y.second->data.text();
                                            });
}

}  // namespace

ProgramState::ProgramState(mil::Function function, Target target, double seconds)
    : uses_engine_(target.uses_engine()),
      function_(std::move(function)),
      target_(std::move(target)),
      parameters_(function_) {
  stats_.compile_time = seconds;
  describe_ports();
  if (!is_fixed_) return;
  const std::shared_ptr<Variant> variant = find_or_load({});
  for (std::size_t i = 0; i < inputs.size(); ++i) inputs[i] = variant->spec(variant->inputs[i]);
  for (std::size_t i = 0; i < outputs.size(); ++i) outputs[i] = variant->spec(variant->outputs[i]);
}

void ProgramState::describe_ports() {
  for (std::size_t i = 0; i < function_.inputs.size(); ++i) {
    const mil::Type& type = function_.body.params[i]->type;
    TensorSpec spec = declared_spec("input", function_.inputs[i].name, type);
    if (!function_.inputs[i].initial)
      (type.is_state() ? states : inputs).push_back(std::move(spec));
  }
  for (std::size_t i = 0; i < function_.outputs.size(); ++i) {
    outputs.push_back(
        declared_spec("output", function_.outputs[i], function_.body.results[i]->type));
  }
  if (target_.verbatim) return;
  shape_inputs_ = compiler::shape_inputs(function_);
  for (const std::string& name : shape_inputs_) {
    if (find_name(inputs, name) == inputs.size()) {
      fail("a shape depends on the values of ", quote(name), ", which is a state or a parameter");
    }
  }
  default_shapes_ = compiler::default_shapes(function_);
  by_shapes_ = shape_inputs_.empty() && all_static(states);
  is_fixed_ = by_shapes_ && all_static(inputs);
}

const std::shared_ptr<Variant>* ProgramState::find_by_shapes(std::span<const ArrayRef> arrays) {
  if (!by_shapes_) return nullptr;
  for (const std::shared_ptr<Variant>& variant : variants_) {
    const auto fits = [&](const ArrayRef& array, const compiler::NamedTensor& port) {
      const Shape& shape = variant->tensors[port.tensor].layout.shape;
      return std::equal(array.shape.begin(), array.shape.end(), shape.begin(), shape.end());
    };
    if (std::equal(arrays.begin(), arrays.end(), variant->inputs.begin(), variant->inputs.end(),
                   fits)) {
      variant->last_use = ++clock_;
      return &variant;
    }
  }
  return nullptr;
}

std::shared_ptr<Variant> ProgramState::variant_for(std::span<const ArrayRef> arrays) {
  {
    const BriefLock lock;
    if (const std::shared_ptr<Variant>* found = find_by_shapes(arrays)) return *found;
  }
  require_open();
  compiler::Specialization fixed;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    require_shape("input", inputs[i], arrays[i].shape);
    if (is_static(inputs[i].shape)) continue;
    fixed.shapes[inputs[i].name].assign(arrays[i].shape.begin(), arrays[i].shape.end());
  }
  for (const TensorSpec& state : states) {
    if (is_static(state.shape)) continue;
    fail<InputError>("the state ", quote(state.name), " has the free shape ", state.shape,
                     "; fix it with shapes or specialize");
  }
  for (const std::string& name : shape_inputs_) {
    const std::size_t index = find_name(inputs, name);
    fixed.values[name] = constant_of(dense_copy(arrays[index], inputs[index].dtype, "input", name));
  }
  return find_or_load(fixed);
}

std::shared_ptr<Variant> ProgramState::variant_for(const Tensors& bound) {
  require_open();
  if (!shape_inputs_.empty()) {
    fail<InputError>("a request has fixed shapes, but this program's depend on the values of ",
                     quote(shape_inputs_[0]), "; call it with arrays");
  }
  compiler::Specialization fixed;
  for (const auto& [role, specs] : {std::pair{"input", &inputs}, {"state", &states}}) {
    for (const TensorSpec& spec : *specs) {
      if (is_static(spec.shape)) continue;
      const auto tensor = bound.find(spec.name);
      if (tensor == bound.end()) {
        fail<InputError>("the ", role, " ", quote(spec.name), " has the free shape ", spec.shape,
                         "; fix it with shapes or specialize, or bind a tensor to it");
      }
      require_shape(role, spec, tensor->second.shape());
      fixed.shapes[spec.name] = tensor->second.shape();
    }
  }
  return find_or_load(fixed);
}

std::vector<std::shared_ptr<Variant>> ProgramState::variants_to_warm() {
  {
    const BriefLock lock;
    if (!variants_.empty()) return variants_;
  }
  require_open();
  compiler::Specialization fixed;
  bool known = by_shapes_;
  for (const TensorSpec& input : inputs) {
    if (is_static(input.shape)) continue;
    const auto shape = default_shapes_.find(input.name);
    known = known && shape != default_shapes_.end();
    if (known) fixed.shapes.insert(*shape);
  }
  if (!known) {
    fail<InputError>("there is nothing to warm up until the free dimensions are fixed: use shapes ",
                     "or specialize, or call the program");
  }
  return {find_or_load(fixed)};
}

std::shared_ptr<Variant> ProgramState::find(const compiler::Specialization& fixed) {
  const BriefLock lock;
  for (const std::shared_ptr<Variant>& variant : variants_) {
    if (!same_specialization(variant->fixed, fixed)) continue;
    variant->last_use = ++clock_;
    return variant;
  }
  return nullptr;
}

std::shared_ptr<Variant> ProgramState::find_or_load(const compiler::Specialization& fixed) {
  std::shared_ptr<Variant> variant = find(fixed);
  if (variant) return variant;
  std::vector<std::string> warnings;
  {
    const std::lock_guard lock(mutex_);
    require_open();
    variant = find(fixed);
    if (!variant) variant = load(fixed, warnings);
  }
  // A warning runs the user's code, which may use this program.
  for (const std::string& warning : warnings) warn(warning);
  return variant;
}

void ProgramState::make_room() {
  std::shared_ptr<Variant> evicted;  // Unloaded after the lock is released.
  const BriefLock lock;
  if (variants_.size() < (uses_engine_ ? kEngineVariants : kCpuVariants)) return;
  const auto oldest =
      std::min_element(variants_.begin(), variants_.end(),
                       [](const auto& a, const auto& b) { return a->last_use < b->last_use; });
  evicted = std::move(*oldest);
  variants_.erase(oldest);
}

std::shared_ptr<Variant> ProgramState::load(const compiler::Specialization& fixed,
                                            std::vector<std::string>& warnings) {
  const Stopwatch watch;
  mil::Function specialised;
  if (!is_fixed_) specialised = compiler::specialize(function_, fixed, target_.folds.get());
  const double specialising = watch.seconds();
  make_room();
  LoadedPlan loaded = load_plan(is_fixed_ ? function_ : specialised, target_);
  warnings = std::move(loaded.warnings);
  const double compiling = specialising + loaded.compile_seconds;
  const double loading = loaded.load_seconds;
  const int compiled = loaded.compiled_segments;
  auto variant = std::make_shared<Variant>(std::move(loaded), parameters_.values(), core);
  variant->fixed = fixed;
  std::erase_if(living_, [](const std::weak_ptr<Variant>& other) { return other.expired(); });
  living_.push_back(variant);
  auto placement = std::make_shared<const std::vector<Segment>>(variant->placement);

  const BriefLock lock;
  variants_.push_back(variant);
  variant->last_use = ++clock_;
  placement_.swap(placement);
  for (const Segment& segment : *placement_) engine_segments_ += segment.device == Device::Ane;
  compiled_segments_ += compiled;
  stats_.cache_hit = engine_segments_ > 0 && compiled_segments_ == 0;
  stats_.compile_time += compiling;
  stats_.load_time += loading;
  return variant;
}

mil::Function ProgramState::snapshot() {
  const std::lock_guard lock(mutex_);
  require_open();
  mil::Function function = function_;
  parameters_.store_in(function);
  return function;
}

std::shared_ptr<ProgramState> ProgramState::specialize(const Shapes& shapes) {
  const Stopwatch watch;
  Target target;
  {
    const std::lock_guard lock(mutex_);
    target = target_;
  }
  // After `target`, so that a `close` in between is noticed.
  mil::Function function = snapshot();
  mil::Function specialised =
      compiler::specialize(function, {.shapes = shapes}, target.folds.get());
  // A verbatim program has no free dimension, so its shapes needed only checking.
  if (!target.verbatim) function = std::move(specialised);
  return std::make_shared<ProgramState>(std::move(function), std::move(target), watch.seconds());
}

void ProgramState::set_parameters(const NamedArrays& arrays) {
  ParameterValues staged;
  {
    const std::lock_guard lock(mutex_);
    require_open();
    staged = parameters_.stage(arrays);
  }
  const Slots::Pause pause(core->slots);
  const std::lock_guard lock(mutex_);
  require_open();
  const auto exchange = [&] {
    parameters_.exchange(staged);
    for (const std::weak_ptr<Variant>& living : living_) {
      if (const std::shared_ptr<Variant> variant = living.lock()) variant->refresh_parameters();
    }
  };
  try {
    exchange();
  } catch (const InputError&) {
    // A value is too large for the engine's fp16.
    exchange();
    throw;
  }
}

void ProgramState::close() {
  core->slots.close();
  // All these are destroyed, and so unloaded, after the locks are released.
  std::vector<std::shared_ptr<Variant>> variants;
  std::vector<std::vector<Stage>> stages;
  const std::lock_guard slow_lock(mutex_);
  function_ = {};
  target_ = {};
  parameters_ = Parameters(function_);
  const BriefLock lock;
  variants.swap(variants_);
  for (RequestState* request : core->requests) {
    if (request->in_flight.exchange(true, std::memory_order_acquire)) continue;
    stages.push_back(std::exchange(request->stages, {}));
    variants.push_back(std::move(request->variant));
    request->end();
  }
}

std::vector<Segment> ProgramState::placement() const {
  std::shared_ptr<const std::vector<Segment>> latest;
  {
    const BriefLock lock;
    latest = placement_;
  }
  return latest ? *latest : std::vector<Segment>{};
}

Device ProgramState::device() const {
  const BriefLock lock;
  const auto on_engine = [](const Segment& segment) { return segment.device == Device::Ane; };
  const bool engine =
      placement_ ? std::any_of(placement_->begin(), placement_->end(), on_engine) : uses_engine_;
  return engine ? Device::Ane : Device::Cpu;
}

Stats ProgramState::stats() const {
  const BriefLock lock;
  Stats stats = stats_;
  stats.runs = core->runs.load(std::memory_order_relaxed);
  stats.failures = core->failures.load(std::memory_order_relaxed);
  stats.engine_time = static_cast<double>(core->engine_nanoseconds.load()) * 1e-9;
  return stats;
}

}  // namespace aneext::runtime
