#include <algorithm>
#include <mutex>
#include <utility>

#include "backends/cpu/backend.hpp"
#include "backends/cpu/fusion/fusion.hpp"
#include "backends/cpu/isa.hpp"
#include "backends/cpu/kernels/control/states.hpp"
#include "backends/cpu/kernels/registry.hpp"
#include "backends/cpu/plan/binding.hpp"
#include "backends/cpu/plan/planner.hpp"
#include "backends/cpu/thread_pool.hpp"
#include "core/dtype.hpp"
#include "core/stopwatch.hpp"
#include "core/text.hpp"
#include "mil/declared_shapes.hpp"
#include "mil/mapped_constants.hpp"
#include "mil/op_table.hpp"
#include "mil/walk.hpp"
#include "transforms/passes.hpp"

namespace aneext::backends::cpu {
namespace {

void require_runnable(const mil::Block& body) {
  constexpr std::size_t kListed = 20;
  std::vector<std::string> problems;
  std::size_t count = 0;
  mil::for_each_op(body, [&](const mil::Op& op) {
    const auto free = std::ranges::find_if(
        op.results, [](const auto& value) { return !is_static(value->type.shape); });
    const bool supported = has_kernel(op.kind);
    if ((supported && free == op.results.end()) || count++ >= kListed) return;
    problems.push_back(supported ? cat(op.describe(), " has a result of shape ",
                                       (*free)->type.shape, ", which is not fixed")
                                 : cat(op.describe(), " has no kernel"));
  });
  if (count > kListed) problems.push_back(cat("and ", count - kListed, " more"));
  if (count > 0) fail("the CPU cannot run this program: ", join(problems, "; "));
}

std::vector<Layout> port_layouts(const std::vector<mil::ValuePtr>& values) {
  std::vector<Layout> layouts;
  layouts.reserve(values.size());
  for (const mil::ValuePtr& value : values) {
    const mil::Type& type = value->type;
    if ((!type.is_tensor() && !type.is_state()) || type.dtype > DType::Float32) {
      fail(quote(value->name), " cannot be an input or output: its type is ", mil::to_string(type));
    }
    if (!is_static(type.shape)) {
      fail(quote(value->name), " has the shape ", type.shape, ", which is not fixed");
    }
    layouts.push_back(Layout::dense(type.dtype, type.shape));
  }
  return layouts;
}

std::vector<PortView> match_ports(const std::vector<Layout>& ports, std::vector<View> views,
                                  std::string_view what) {
  if (views.size() != ports.size()) {
    fail<InputError>("the program has ", ports.size(), " ", what, "s, not ", views.size());
  }
  std::vector<PortView> matched;
  matched.reserve(ports.size());
  for (std::size_t index = 0; index < ports.size(); ++index) {
    const Layout& port = ports[index];
    const Layout& given = views[index].layout;
    const bool floats =
        is_float(port.dtype) && (given.dtype == DType::Float16 || given.dtype == DType::Float32);
    if (!views[index].buffer || given.shape != port.shape ||
        given.strides.size() != port.shape.size() || (given.dtype != port.dtype && !floats)) {
      fail<InputError>(what, " ", index, " must be a ", port.dtype, " tensor of shape ", port.shape,
                       ", not a ", given.dtype, " one of shape ", given.shape);
    }
    matched.push_back({port, std::move(views[index])});
  }
  return matched;
}

bool has_states(const mil::Block& body) {
  return std::ranges::any_of(body.params,
                             [](const mil::ValuePtr& value) { return value->type.is_state(); });
}

bool has_whole_strides(const Layout& layout) {
  return std::ranges::all_of(layout.strides, [&](std::int64_t stride) {
    return stride > 0 && stride % (bit_width(layout.dtype) / 8) == 0;
  });
}

class CpuExecutable final : public Executable {
 public:
  CpuExecutable(mil::Block body, const std::function<void(mil::Block&)>& passes,
                PlannerOptions options)
      : options_(std::move(options)), body_(std::move(body)), files_(mil::files_of(body_)) {
    files_.require_unchanged();
    const bool is_tidy = mil::is_tidy(body_);
    if (!is_tidy) mil::remove_dead_ops(body_);
    require_runnable(body_);
    if (!is_tidy) mil::normalize(body_);
    inputs_ = port_layouts(body_.params);
    outputs_ = port_layouts(body_.results);
    mil::require_true_shapes(body_);
    passes(body_);
    brief_ = schedule_for(inputs_)->brief;
    in_place_ = schedule_for(inputs_)->in_place;
    if (!brief_) reserve_threads(options_.threads);
    // Only a state can call for another schedule, so without one the unpacked weights can go.
    if (has_states(body_)) return;
    body_.ops = {};
    files_ = {};
  }

  const std::vector<Layout>& inputs() const override { return inputs_; }
  const std::vector<Layout>& outputs() const override { return outputs_; }
  bool is_brief() const override { return brief_; }
  std::map<std::size_t, std::size_t> updates_in_place() const override { return in_place_; }

  std::unique_ptr<Binding> bind(std::vector<View> inputs, std::vector<View> outputs) override {
    std::vector<PortView> input_ports = match_ports(inputs_, std::move(inputs), "input");
    std::vector<PortView> output_ports = match_ports(outputs_, std::move(outputs), "output");
    // A state is too large to convert in each run, so the schedule follows its layout.
    std::vector<Layout> layouts;
    for (std::size_t index = 0; index < input_ports.size(); ++index) {
      PortView& port = input_ports[index];
      const Layout& given = port.view.layout;
      port.is_state = body_.params[index]->type.is_state();
      if (port.is_state && has_whole_strides(given) &&
          !(given.is_dense() && given.dtype == port.planned.dtype)) {
        port.planned = given;
      }
      layouts.push_back(port.planned);
    }
    return bind_schedule(schedule_for(layouts), std::move(input_ports), std::move(output_ports));
  }

 private:
  std::shared_ptr<const Schedule> schedule_for(const std::vector<Layout>& inputs) {
    const std::lock_guard lock(mutex_);
    for (const auto& [layouts, schedule] : schedules_) {
      if (layouts == inputs) return schedule;
    }
    auto schedule = std::make_shared<const Schedule>(
        files_.read([&] { return Planner(options_).plan(body_, inputs, outputs_); }));
    schedules_.emplace_back(inputs, schedule);
    return schedule;
  }

  PlannerOptions options_;
  mil::Block body_;
  MappedFiles files_;
  std::vector<Layout> inputs_;
  std::vector<Layout> outputs_;
  bool brief_ = false;
  std::map<std::size_t, std::size_t> in_place_;
  std::mutex mutex_;
  std::vector<std::pair<std::vector<Layout>, std::shared_ptr<const Schedule>>> schedules_;
};

class CpuBackend final : public Backend {
 public:
  BackendInfo describe() const override {
    const int threads = default_thread_count();
    return {{Device::Cpu, true, false,
             cat(isa_name(active_isa()), uses_blas() ? " and BLAS, " : ", ", threads,
                 threads == 1 ? " thread" : " threads"),
             ""}};
  }

  Loaded load(mil::Function function, const LoadOptions& options) const override {
    const auto passes = [may_round = function.may_round_activations](mil::Block& body) {
      transforms::canonicalize_scatters(body);
      if (has_states(body)) mark_state_updates(body);
      fuse(body, may_round);
    };
    return cpu::load(std::move(function), options, passes, kernel_table());
  }
};

}  // namespace

const Backend& backend() {
  static constexpr CpuBackend instance;
  return instance;
}

Loaded load(mil::Function function, const LoadOptions& options,
            const std::function<void(mil::Block&)>& passes, const KernelTable& kernels) {
  const Stopwatch watch;
  const int threads =
      options.threads > 0 ? std::min(options.threads, kMaxThreads) : default_thread_count();
  auto executable = std::make_shared<CpuExecutable>(
      std::move(function.body), passes,
      PlannerOptions{&kernels, threads,
                     options.constants ? options.constants
                                       : std::make_shared<transforms::ConstantPool>(evaluate),
                     options.scratch ? options.scratch : std::make_shared<ScratchPool>()});
  return {.executable = std::move(executable), .load_seconds = watch.seconds()};
}

bool has_kernel(const std::string& kind) {
  const mil::OpSchema* schema = mil::find_op(kind);
  return kind == "const" ||
         (schema != nullptr && (schema->expand != nullptr || kind.starts_with("constexpr_") ||
                                kernel_table().contains(kind)));
}

}  // namespace aneext::backends::cpu
