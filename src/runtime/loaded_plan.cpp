#include "runtime/loaded_plan.hpp"

#include <algorithm>
#include <utility>

#include "backends/emulator/emulation.hpp"
#include "core/shape.hpp"
#include "core/text.hpp"
#include "runtime/stopwatch.hpp"

namespace aneext::runtime {
namespace {

/// One segment, over the function's own ports.
compiler::Plan verbatim_plan(const mil::Function& function, const compiler::PlanOptions& options) {
  compiler::Plan plan;
  compiler::Segment segment{
      .device = options.chip ? compiler::Device::Engine : compiler::Device::Cpu,
      .function = function,
      .fallback = function,
      .reason = options.chip ? "the program runs as it was written" : options.cpu_reason};
  const auto add_tensor = [&](const mil::Type& type, const std::string& name) {
    if (!is_static(type.shape)) {
      fail("verbatim needs fixed shapes, but ", quote(name), " has the shape ", type.shape);
    }
    plan.tensors.push_back({type.dtype, type.shape});
    return plan.tensors.size() - 1;
  };
  for (std::size_t i = 0; i < function.inputs.size(); ++i) {
    const mil::Input& input = function.inputs[i];
    const mil::Type& type = function.body.params[i]->type;
    segment.inputs.push_back(add_tensor(type, input.name));
    auto& ports = input.initial ? plan.parameters : type.is_state() ? plan.states : plan.inputs;
    ports.push_back({input.name, segment.inputs.back(), input.initial});
  }
  for (std::size_t i = 0; i < function.outputs.size(); ++i) {
    segment.outputs.push_back(add_tensor(function.body.results[i]->type, function.outputs[i]));
    plan.outputs.push_back({function.outputs[i], segment.outputs.back()});
  }
  for (const mil::Op& op : function.body.ops) segment.ops.push_back({op.kind, op.origin});
  plan.segments.push_back(std::move(segment));
  return plan;
}

void refuse_cpu_segments(const compiler::Plan& plan) {
  constexpr std::size_t kShown = 5;
  std::vector<std::string> causes;
  for (const compiler::Segment& segment : plan.segments) {
    if (segment.device != compiler::Device::Cpu) continue;
    std::vector<std::string> ops;
    for (std::size_t i = 0; i < std::min(segment.ops.size(), kShown); ++i) {
      ops.push_back(
          mil::Op{.kind = segment.ops[i].kind, .origin = segment.ops[i].origin}.describe());
    }
    if (segment.ops.size() > kShown) ops.push_back(cat(segment.ops.size() - kShown, " more"));
    // A reason starts with the op that it is about.
    causes.push_back(cat("\n  ", segment.reason));
    if (ops.size() > 1) causes.push_back(cat("\n    on the CPU there: ", join(ops)));
  }
  if (causes.empty()) return;
  fail("some ops cannot run on the Neural Engine; allow_cpu lets the CPU run them:",
       join(causes, ""));
}

class PlanLoader {
 public:
  PlanLoader(const mil::Function& function, const Target& target)
      : function_(function), target_(target) {}

  LoadedPlan load() && {
    make_plan(target_.plan);
    if (target_.device == Device::Ane && !target_.allow_cpu) refuse_cpu_segments(result_.plan);
    if (target_.uses_engine() && !load_engine_segments() && !refusal_.empty()) {
      // With nothing left on the engine, the CPU is faster and more exact on the original.
      make_plan({.cpu_reason = refusal_});
    }
    for (std::size_t i = 0; i < result_.segments.size(); ++i) {
      if (!result_.segments[i].executable)
        load_on_cpu(result_.plan.segments[i], result_.segments[i]);
    }
    return std::move(result_);
  }

 private:
  void make_plan(const compiler::PlanOptions& options) {
    const Stopwatch watch;
    result_.plan = target_.verbatim ? verbatim_plan(function_, options)
                                    : compiler::make_plan(function_, options);
    result_.compile_seconds += watch.seconds();
    result_.segments.clear();
    for (const compiler::Segment& segment : result_.plan.segments) {
      Segment placement{.reason = segment.reason};
      for (const compiler::SourceOp& op : segment.ops) placement.ops.push_back(op.kind);
      result_.segments.push_back({.executable = nullptr, .placement = std::move(placement)});
    }
  }

  /// Whether the engine took any.
  bool load_engine_segments() {
    bool any = false;
    for (std::size_t i = 0; i < result_.segments.size(); ++i) {
      if (result_.plan.segments[i].device != compiler::Device::Engine) continue;
      try {
        load_on_engine(result_.plan.segments[i], result_.segments[i]);
        any = true;
      } catch (const DeviceError& error) {
        if (target_.device == Device::Ane) throw;
        refusal_ = cat("the Neural Engine failed: ", error.what());
        result_.segments[i].placement.reason = refusal_;
        result_.warnings.push_back(cat("using the CPU, because ", refusal_));
      }
    }
    return any;
  }

  void load_on_engine(const compiler::Segment& segment, LoadedSegment& loaded) {
    const backends::ane::Loaded program =
        target_.verbatim ? backends::ane::load(target_.written, target_.engine)
                         : backends::ane::load(segment.function, target_.engine);
    loaded.executable = program.executable;
    loaded.engine_ports = true;
    loaded.placement.device = Device::Ane;
    result_.compiled_segments += program.cache_hit ? 0 : 1;
    result_.compile_seconds += program.compile_seconds;
    result_.load_seconds += program.load_seconds;
  }

  void load_on_cpu(compiler::Segment& segment, LoadedSegment& loaded) {
    const Stopwatch watch;
    const bool for_engine = segment.device == compiler::Device::Engine;
    backends::cpu::Options options{.threads = target_.threads, .weights = target_.weights};
    if (for_engine && target_.emulated) {
      options.emulate = target_.plan.chip;
      backends::cpu::reproduce_engine_failures(segment.function,
                                               options.emulate.value_or(Chip::M1));
      loaded.engine_ports = !target_.verbatim;
      loaded.placement.reason = cat("emulates the ", chip_name(options.emulate.value_or(Chip::M1)),
                                    " engine: ", segment.reason);
    }
    const bool refused = for_engine && !target_.emulated;
    loaded.executable =
        backends::cpu::load(std::move(refused ? segment.fallback : segment.function), options);
    result_.load_seconds += watch.seconds();
  }

  const mil::Function& function_;
  const Target& target_;
  LoadedPlan result_;
  std::string refusal_;
};

}  // namespace

LoadedPlan load_plan(const mil::Function& function, const Target& target) {
  return PlanLoader(function, target).load();
}

}  // namespace aneext::runtime
