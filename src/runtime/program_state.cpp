#include "runtime/program_state.hpp"

#include <algorithm>
#include <utility>

#include "core/stopwatch.hpp"
#include "core/warning.hpp"
#include "runtime/buckets.hpp"
#include "runtime/names.hpp"
#include "runtime/padding_check.hpp"
#include "runtime/queue/waiting.hpp"
#include "runtime/stages/staged_step.hpp"

namespace aneext::runtime {
namespace {

constexpr std::size_t kMaxCpuSpecializations = 32;

TensorSpec declared_spec(const char* role, const std::string& name, const mil::Type& type) {
  if ((!type.is_tensor() && !type.is_state()) || type.dtype > DType::Float32) {
    fail("the ", role, " ", quote(name), " is a ", mil::to_string(type),
         "; a port must be a tensor of bool, float16, float32 or integers of 8 to 32 bits");
  }
  return {name, type.shape, type.dtype};
}

bool all_static(const std::vector<TensorSpec>& specs) {
  return std::ranges::all_of(specs, [](const TensorSpec& spec) { return is_static(spec.shape); });
}

void require_shape(const char* role, const TensorSpec& spec, Dims shape) {
  if (!shapes_compatible(spec.shape, shape)) {
    fail<InputError>(role, " ", quote(spec.name), ": expected the shape ", spec.shape, ", got ",
                     shape);
  }
}

}  // namespace

ProgramState::ProgramState(mil::Function function, ProgramOptions options, double seconds)
    : uses_engine_(options.uses_engine()),
      seconds_before_(seconds),
      store_(std::make_shared<PlanStore>(function)),
      loader_(std::make_shared<StageLoader>(options, store_, core)),
      function_(std::move(function)),
      options_(std::move(options)) {
  describe_ports();
  const std::vector<Shapes> buckets = bucket_shapes(function_);
  buckets_ = buckets.size();
  for (const Shapes& shapes : buckets) {
    try {
      find_or_load({shapes});
    } catch (const InputError&) {
      // The size of 1 for another free dimension was our guess.
      if (!has_unbucketed_dims(function_)) throw;
    }
  }
  if (!is_fixed_) return;
  const std::shared_ptr<SpecializedProgram> specialized = find_or_load({});
  inputs = specialized->inputs;
  outputs = specialized->outputs;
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
  if (options_.plan.verbatim) return;
  default_shapes_ = transforms::default_shapes(function_);
  by_shapes_ = all_static(states);
  is_fixed_ = by_shapes_ && all_static(inputs);
}

const std::shared_ptr<SpecializedProgram>* ProgramState::find_by_shapes(
    std::span<const ArrayRef> arrays) {
  if (!by_shapes_) return nullptr;
  for (const std::shared_ptr<SpecializedProgram>& specialized : specializations_) {
    const auto fits = [&](const ArrayRef& array, const compiler::PlanPort& port) {
      return std::ranges::equal(array.shape, specialized->ports->tensors[port.tensor].layout.shape);
    };
    if (std::ranges::equal(arrays, specialized->ports->inputs, fits)) {
      specialized->last_use = ++clock_;
      return &specialized;
    }
  }
  return nullptr;
}

ProgramState::Call ProgramState::prepare_call(std::span<const ArrayRef> arrays) {
  {
    const BriefLock lock;
    if (const std::shared_ptr<SpecializedProgram>* found = find_by_shapes(arrays)) return {*found};
  }
  require_open();
  transforms::Specialization fixed;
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
  return buckets_ > 0 ? prepare_padded_call(fixed.shapes, arrays) : Call{find_or_load(fixed)};
}

ProgramState::Call ProgramState::prepare_padded_call(const Shapes& shapes,
                                                     std::span<const ArrayRef> arrays) {
  constexpr std::size_t kMostPaddings = 4096;
  Padding padding;
  {
    const BriefLock lock;
    if (const auto known = paddings_.find(shapes); known != paddings_.end())
      padding = known->second;
  }
  if (!padding.true_shapes) {
    const std::lock_guard slow_lock(mutex_);
    require_open();
    padding.padded = padded_shapes(function_, shapes);
    TrueShapes own{{}, output_shapes(function_, shapes, *options_.load.constants)};
    for (const ArrayRef& array : arrays)
      own.inputs.emplace_back(array.shape.begin(), array.shape.end());
    padding.true_shapes = std::make_shared<const TrueShapes>(std::move(own));
    const BriefLock lock;
    if (paddings_.size() >= kMostPaddings) paddings_.clear();
    paddings_.emplace(shapes, padding);
  }
  Call call{find_or_load({padding.padded}), padding.true_shapes};
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Shape& shape = call.true_shapes->outputs[i];
    if (is_static(shape) && fits_inside(shape, call.specialized->outputs[i].shape)) continue;
    fail<InputError>("output ", quote(outputs[i].name), " of the shape ", shape,
                     " cannot be cut from its bucket's ", call.specialized->outputs[i].shape);
  }
  if (padding.padded != shapes) check_first_padding(*call.specialized, arrays);
  return call;
}

// Made-up inputs can miss what real ones show, such as a length that is given as a number.
void ProgramState::check_first_padding(SpecializedProgram& specialized,
                                       std::span<const ArrayRef> arrays) {
  const std::uint64_t version = parameter_version_.load();
  if (const BriefLock lock; specialized.padding_checked_at == version) return;
  compiler::NamedInputs given;
  bool is_blank = true;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const backends::View copy = dense_copy(arrays[i], inputs[i].dtype, "input", inputs[i].name);
    is_blank = is_blank && extremes_of(copy).is_zero();
    given[inputs[i].name] = constant_of(copy);
  }
  if (is_blank) return;
  const mil::Function function = snapshot();
  const std::lock_guard slow_lock(mutex_);
  require_open();
  check_padding(function, given, options_.load);
  const BriefLock lock;
  specialized.padding_checked_at = version;
}

std::shared_ptr<SpecializedProgram> ProgramState::specialized_for(const Tensors& bound) {
  require_open();
  transforms::Specialization fixed;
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

std::vector<std::shared_ptr<SpecializedProgram>> ProgramState::specializations_to_warm() {
  {
    const BriefLock lock;
    if (!specializations_.empty()) return specializations_;
  }
  require_open();
  transforms::Specialization fixed;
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

std::shared_ptr<SpecializedProgram> ProgramState::find(const transforms::Specialization& fixed) {
  const BriefLock lock;
  for (const std::shared_ptr<SpecializedProgram>& specialized : specializations_) {
    if (specialized->fixed != fixed) continue;
    specialized->last_use = ++clock_;
    return specialized;
  }
  return nullptr;
}

std::shared_ptr<SpecializedProgram> ProgramState::find_or_load(
    const transforms::Specialization& fixed) {
  std::shared_ptr<SpecializedProgram> specialized = find(fixed);
  if (specialized) return specialized;
  LoadReport report;
  {
    const std::lock_guard lock(mutex_);
    require_open();
    specialized = find(fixed);
    if (!specialized) specialized = load(fixed, report);
  }
  // A warning runs the user's code, which may use this program.
  for (const std::string& warning : report.warnings) warn(warning);
  return specialized;
}

void ProgramState::make_room() {
  std::vector<std::shared_ptr<RequestState>> idle;
  std::shared_ptr<SpecializedProgram> evicted;  // Unloaded after the lock is released.
  const BriefLock lock;
  for (const auto& specialized : specializations_) take_idle_requests(*specialized, idle);
  const std::size_t most =
      options_.engine != nullptr ? kMaxEngineSpecializations : kMaxCpuSpecializations;
  if (specializations_.size() < std::max(most, buckets_)) return;
  const auto oldest = std::ranges::min_element(specializations_, {}, &SpecializedProgram::last_use);
  evicted = std::move(*oldest);
  specializations_.erase(oldest);
}

std::shared_ptr<SpecializedProgram> ProgramState::load(const transforms::Specialization& fixed,
                                                       LoadReport& report) {
  const Stopwatch watch;
  mil::Function function =
      is_fixed_ ? function_ : transforms::specialize(function_, fixed, *options_.load.constants);
  if (!is_fixed_) store_->store_calibration_in(function);
  report.compile_seconds = watch.seconds();
  make_room();
  std::shared_ptr<SpecializedProgram> specialized = loader_->load(function, report);
  if (specialized->stages)
    specialized = take_requests(std::move(specialized), std::move(function), loader_);
  specialized->fixed = fixed;
  if ((report.compiled_segments > 0 || (options_.background && uses_engine_)) &&
      ++shapes_compiled_ == std::max(kMaxEngineSpecializations, buckets_) + 1) {
    report.warnings.push_back(cat(
        "this program has been compiled for the Neural Engine at ", shapes_compiled_,
        " sets of shapes, more than it keeps; give compile buckets, or use the device \"cpu\""));
  }

  const BriefLock lock;
  specializations_.push_back(specialized);
  specialized->last_use = ++clock_;
  return specialized;
}

mil::Function ProgramState::snapshot() {
  const std::lock_guard lock(mutex_);
  require_open();
  mil::Function function = function_;
  store_->store_parameters_in(function);
  store_->store_calibration_in(function);
  return function;
}

std::shared_ptr<ProgramState> ProgramState::specialize(const Shapes& shapes) {
  const Stopwatch watch;
  ProgramOptions options;
  {
    const std::lock_guard lock(mutex_);
    options = options_;
  }
  // After `options`, so that a `close` in between is noticed.
  mil::Function function = snapshot();
  mil::Function specialised =
      transforms::specialize(function, {.shapes = shapes}, *options.load.constants);
  // A verbatim program has no free dimension, so its shapes needed only checking.
  if (!options.plan.verbatim) function = std::move(specialised);
  set_buckets(function, {});
  return std::make_shared<ProgramState>(std::move(function), std::move(options), watch.seconds());
}

void ProgramState::set_parameters(const NamedArrays& arrays) {
  require_open();
  const ParameterValues staged = store_->stage(arrays);
  const Slots::Pause pause(core->slots);
  require_open();
  store_->set_parameters(staged);
  ++parameter_version_;
}

bool ProgramState::ready(std::optional<Seconds> timeout) {
  const Clock::time_point until = time_after(timeout);
  std::vector<std::shared_ptr<SpecializedProgram>> loaded;
  {
    const BriefLock lock;
    loaded = specializations_;
  }
  std::vector<std::weak_ptr<Guard>> guards;
  for (const std::shared_ptr<SpecializedProgram>& one : loaded)
    std::ranges::move(loader_->guards(one->whole ? *one->whole->first : *one),
                      std::back_inserter(guards));
  // It holds none of them while it sleeps, so that closing still stops their compiles.
  loaded.clear();
  const bool has_ended = poll_until([&] { return !any_is_planning(guards); }, until);
  require_open();
  core->mailbox.deliver(nullptr);
  return has_ended;
}

void ProgramState::close() {
  core->slots.close();
  // All these are destroyed, and so unloaded, after the locks are released.
  std::vector<std::shared_ptr<SpecializedProgram>> specializations;
  std::vector<std::vector<BoundStep>> steps;
  const std::lock_guard slow_lock(mutex_);
  function_ = {};
  options_ = {};
  loader_->close();
  store_->close();
  const BriefLock lock;
  specializations.swap(specializations_);
  for (RequestState* request : core->requests) {
    if (request->in_flight.exchange(true, std::memory_order_acquire)) continue;
    steps.push_back(std::exchange(request->steps, {}));
    specializations.push_back(std::move(request->specialized));
    request->guarded.guard = nullptr;
    request->end();
  }
}

std::vector<Segment> ProgramState::placement() const {
  const auto latest = store_->placement();
  return latest ? *latest : std::vector<Segment>{};
}

Device ProgramState::device() const {
  const auto latest = store_->placement();
  const bool engine =
      latest ? std::ranges::count(*latest, Device::Ane, &Segment::device) > 0 : uses_engine_;
  return engine ? Device::Ane : Device::Cpu;
}

Stats ProgramState::stats() const {
  Stats stats = store_->stats();
  stats.compile_time += seconds_before_;
  stats.cpu_runs = core->cpu_runs.load(std::memory_order_relaxed);
  stats.runs = core->runs.load(std::memory_order_relaxed);
  stats.failures = core->failures.load(std::memory_order_relaxed);
  stats.engine_time = static_cast<double>(core->engine_nanoseconds.load()) * 1e-9;
  return stats;
}

}  // namespace aneext::runtime
