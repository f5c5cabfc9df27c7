#include "runtime/loader.hpp"

#include <algorithm>
#include <utility>

#include "backends/registry.hpp"
#include "core/stopwatch.hpp"
#include "core/text.hpp"

namespace aneext::runtime {
namespace {

using compiler::Plan;

void refuse_cpu_segments(Plan& plan) {
  constexpr std::size_t kShown = 5;
  std::vector<std::string> causes;
  for (const compiler::Segment* segment : plan.segments()) {
    if (segment->device != Device::Cpu) continue;
    std::vector<std::string> ops;
    for (std::size_t i = 0; i < std::min(segment->ops.size(), kShown); ++i) {
      ops.push_back(
          mil::Op{.kind = segment->ops[i].kind, .origin = segment->ops[i].origin}.describe());
    }
    if (segment->ops.size() > kShown) ops.push_back(cat(segment->ops.size() - kShown, " more"));
    // A reason starts with the op that it is about.
    causes.push_back(cat("\n  ", segment->reason));
    if (ops.size() > 1) causes.push_back(cat("\n    on the CPU there: ", join(ops)));
  }
  if (causes.empty()) return;
  fail("some ops cannot run on the Neural Engine; allow_cpu lets the CPU run them:",
       join(causes, ""));
}

// The first port to touch a tensor decides its layout. One that disagrees reads a copy.
void fix_layouts(Plan& plan) {
  for (compiler::Step& step : std::exchange(plan.steps, {})) {
    auto* segment = std::get_if<compiler::Segment>(&step);
    if (segment != nullptr && segment->fixed_layouts) {
      for (std::size_t i = 0; i < segment->inputs.size(); ++i) {
        compiler::TensorId& id = segment->inputs[i];
        const backends::Layout& port = segment->executable->inputs().at(i);
        if (plan.tensors[id].port && plan.tensors[id].port != port) {
          plan.steps.emplace_back(compiler::Copy{id, plan.tensors.size()});
          plan.tensors.push_back(compiler::PlanTensor(plan.tensors[id]));
          id = plan.tensors.size() - 1;
        }
        plan.tensors[id].fix_layout(port, *segment->backend);
      }
      // No earlier step has touched what this one writes.
      for (std::size_t i = 0; i < segment->outputs.size(); ++i) {
        plan.tensors[segment->outputs[i]].fix_layout(segment->executable->outputs().at(i),
                                                     *segment->backend);
      }
    }
    plan.steps.push_back(std::move(step));
  }
}

class PlanLoader {
 public:
  PlanLoader(const ProgramOptions& options, LoadReport& report)
      : options_(options), report_(report) {}

  Plan load(const mil::Function& function) {
    Plan plan = make_plan(function, options_.plan);
    if (!options_.allow_cpu) refuse_cpu_segments(plan);
    bool any_on_engine = false;
    for (compiler::Segment* segment : plan.segments()) {
      if (segment->device != Device::Cpu) any_on_engine |= load_on_engine(*segment);
    }
    if (!any_on_engine && !refusal_.empty()) {
      // With nothing left on the engine, the CPU is faster and more exact on the original.
      plan = make_plan(function, {.cpu_reason = refusal_, .verbatim = options_.plan.verbatim});
    }
    for (compiler::Segment* segment : plan.segments()) {
      if (!segment->executable) load_segment(*segment, backends::backend_for(Device::Cpu));
      segment->fallback = {};
    }
    fix_layouts(plan);
    return plan;
  }

 private:
  Plan make_plan(const mil::Function& function, const compiler::PlanOptions& options) {
    const Stopwatch watch;
    Plan plan = compiler::make_plan(function, options);
    report_.compile_seconds += watch.seconds();
    return plan;
  }

  /// False if it has become a CPU segment instead.
  bool load_on_engine(compiler::Segment& segment) {
    try {
      load_segment(segment, *options_.engine);
    } catch (const DeviceError& error) {
      if (!options_.may_fall_back) throw;
      segment.device = Device::Cpu;
      segment.function = std::exchange(segment.fallback, {});
      segment.reason = refusal_ = cat("the Neural Engine failed: ", error.what());
      report_.warnings.push_back(cat("using the CPU, because ", refusal_));
      return false;
    }
    // An emulator takes any strides, but only in the function's shapes.
    segment.fixed_layouts = options_.uses_engine() || !options_.plan.verbatim;
    if (!options_.uses_engine()) {
      segment.reason = cat(options_.engine->describe().description, ": ", segment.reason);
    }
    return true;
  }

  void load_segment(compiler::Segment& segment, const backends::Backend& backend) {
    backends::Loaded loaded = backend.load(std::exchange(segment.function, {}), options_.load);
    segment.backend = &backend;
    segment.executable = std::move(loaded.executable);
    if (backend.device() != Device::Cpu && !loaded.cache_hit) ++report_.compiled_segments;
    report_.compile_seconds += loaded.compile_seconds;
    report_.load_seconds += loaded.load_seconds;
  }

  const ProgramOptions& options_;
  LoadReport& report_;
  std::string refusal_;
};

}  // namespace

Plan load_plan(const mil::Function& function, const ProgramOptions& options, LoadReport& report) {
  return PlanLoader(options, report).load(function);
}

}  // namespace aneext::runtime
