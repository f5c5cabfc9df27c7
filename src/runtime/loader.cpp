#include "runtime/loader.hpp"

#include <algorithm>
#include <optional>
#include <type_traits>
#include <utility>

#include "backends/registry.hpp"
#include "compiler/compilation.hpp"
#include "core/stopwatch.hpp"
#include "core/text.hpp"
#include "mil/mapped_constants.hpp"
#include "runtime/culprits/blame.hpp"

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

// An output that updates an input lies as that does, so that it can be bound as the next one.
void pair_updated_ports(Plan& plan) {
  for (compiler::PlanTensor& tensor : plan.tensors) {
    const std::optional<compiler::TensorId> input = tensor.update_of;
    if (!input) continue;
    tensor = plan.tensors[*input];
    tensor.update_of = input;
  }
  const auto* only =
      plan.steps.size() == 1 ? std::get_if<compiler::Segment>(&plan.steps[0]) : nullptr;
  if (only == nullptr || only->fixed_layouts) return;
  for (const auto& [output, input] : only->executable->updates_in_place())
    plan.tensors[only->outputs[output]].update_of = only->inputs[input];
}

bool same_cluster(const compiler::Cluster& a, const compiler::Cluster& b) {
  return a.units == b.units && a.inputs == b.inputs && a.outputs == b.outputs;
}

class PlanLoader {
 public:
  PlanLoader(mil::Function function, const ProgramOptions& options, Suspects& suspects,
             LoadReport& report)
      : function_(std::move(function)), options_(options), report_(report), search_(suspects) {}

  Plan load() {
    Plan plan = timed([&] {
      if (!options_.plan.chip) return compiler::make_plan(std::move(function_), options_.plan);
      if (options_.plan.verbatim) return compiler::make_plan(function_, options_.plan);
      return compiler::make_plan(
          compilation_.emplace(function_, *options_.plan.chip,
                               compiler::CompilationOptions{.guard = options_.plan.guard}));
    });
    if (!options_.allow_cpu) refuse_cpu_segments(plan);
    // Each round takes at least one op off the engine, or else the watches.
    for (load_engine_segments(plan); !culprits_.empty() || is_outdated_;
         load_engine_segments(plan)) {
      plan = timed([&] {
        if (std::exchange(is_outdated_, false)) settled_.clear();
        if (!culprits_.empty() && !compilation_->keep_on_cpu(std::exchange(culprits_, {}))) {
          report_.warnings.emplace_back(
              "using the CPU also for the small pieces between the ops that the Neural Engine "
              "fails on: there are too many to give each a program");
        }
        return compiler::make_plan(*compilation_);
      });
      forget_broken_up_clusters();
    }
    compilation_.reset();

    for (const std::string& failure : failures_)
      report_.warnings.push_back(cat("using the CPU, because ", failure));
    if (!failures_.empty() && std::ranges::none_of(plan.segments(), is_for_engine)) {
      // With nothing left on the engine, the CPU is faster and more exact on the original.
      plan = compiler::make_plan(
          function_, {.cpu_reason = failures_.back(), .verbatim = options_.plan.verbatim});
    }
    for (compiler::Segment* segment : plan.segments()) {
      if (!segment->executable) load_segment(*segment, backends::backend_for(Device::Cpu));
      segment->fallback = {};
    }
    fix_layouts(plan);
    pair_updated_ports(plan);
    return plan;
  }

 private:
  /// What became of an engine cluster, which a later round need not try again.
  struct Settled {
    compiler::Cluster cluster;
    std::shared_ptr<backends::Executable> executable = {};
    std::string failure = {};  ///< Why there is none.
  };

  static bool is_for_engine(const compiler::Segment* segment) {
    return segment->device != Device::Cpu;
  }

  template <class Work>
  std::invoke_result_t<Work> timed(const Work& work) {
    const Stopwatch watch;
    auto result = work();
    report_.compile_seconds += watch.seconds();
    return result;
  }

  void forget_broken_up_clusters() {
    std::erase_if(settled_, [&](const Settled& settled) {
      return std::ranges::none_of(compilation_->clusters(), [&](const compiler::Cluster& cluster) {
        return same_cluster(cluster, settled.cluster);
      });
    });
  }

  void load_engine_segments(Plan& plan) {
    failures_.clear();
    const std::vector<compiler::Segment*> segments = plan.segments();
    for (std::size_t i = 0; i < segments.size() && !is_outdated_; ++i) {
      if (!is_for_engine(segments[i])) continue;
      if (const Settled* settled = settle(*segments[i], i)) place(*segments[i], *settled);
    }
  }

  /// Null if another round is needed instead.
  const Settled* settle(compiler::Segment& segment, std::size_t index) {
    Settled fresh{compilation_ ? compilation_->clusters()[index] : compiler::Cluster{}};
    for (const Settled& settled : settled_) {
      if (same_cluster(settled.cluster, fresh.cluster)) return &settled;
    }
    try {
      load_segment(segment, *options_.engine);
      fresh.executable = segment.executable;
    } catch (const DeviceError& error) {
      const auto* failure = dynamic_cast<const backends::FunctionFailure*>(&error);
      if (failure != nullptr && blame_ops(*failure, index)) return nullptr;
      // A copy, which lets go of the inquiry.
      if (!options_.may_fall_back) throw DeviceError(error);
      fresh.failure = cat("the Neural Engine failed: ", error.what());
    }
    return &settled_.emplace_back(std::move(fresh));
  }

  /// False if no op is to blame.
  bool blame_ops(const backends::FunctionFailure& failure, std::size_t cluster) {
    backends::Inquiry& inquiry = failure.inquiry();
    if (!inquiry.earlier_findings()) {
      ++report_.compiled_segments;
      if (!compilation_) inquiry.conclude("");
    }
    if (!compilation_) return false;
    const Blame blame = timed(
        [&] { return find_blame(compiler::Excerpts(*compilation_, cluster), inquiry, search_); });
    if (blame.blames_watches) {
      compilation_->stop_reporting();
      report_.warnings.push_back(
          cat("the guard watches only the inputs, since the Neural Engine "
              "fails on the guard's own ops: ",
              failure.what()));
      is_outdated_ = true;
      return true;
    }
    if (blame.cpu_ops.empty()) return false;
    if (!options_.allow_cpu) {
      throw DeviceError(cat("the Neural Engine fails on ", blame.names,
                            ", which allow_cpu lets the CPU run: ", failure.what()),
                        failure.domain(), failure.code(), failure.text());
    }
    report_.warnings.push_back(cat("using the CPU for ", blame.names,
                                   ", which the Neural Engine fails on: ", failure.what()));
    culprits_.insert(culprits_.end(), blame.cpu_ops.begin(), blame.cpu_ops.end());
    return true;
  }

  void place(compiler::Segment& segment, const Settled& settled) {
    if (!settled.executable) {
      segment.device = Device::Cpu;
      segment.function = std::exchange(segment.fallback, {});
      segment.reason = failures_.emplace_back(settled.failure);
      return;
    }
    segment.function = {};
    segment.backend = options_.engine;
    segment.executable = settled.executable;
    // An emulator takes any strides, but only in the function's shapes.
    segment.fixed_layouts = options_.uses_engine() || !options_.plan.verbatim;
    if (!options_.uses_engine()) {
      segment.reason = cat(options_.engine->describe().description, ": ", segment.reason);
    }
  }

  void load_segment(compiler::Segment& segment, const backends::Backend& backend) {
    backends::Loaded loaded = backend.load(std::exchange(segment.function, {}), options_.load);
    segment.backend = &backend;
    segment.executable = std::move(loaded.executable);
    if (backend.device() != Device::Cpu && !loaded.cache_hit) ++report_.compiled_segments;
    report_.compile_seconds += loaded.compile_seconds;
    report_.load_seconds += loaded.load_seconds;
  }

  mil::Function function_;  ///< Without an engine, the plan takes it.
  const ProgramOptions& options_;
  LoadReport& report_;
  std::optional<compiler::Compilation> compilation_;  ///< None for the CPU, or if verbatim.
  CulpritSearch search_;
  std::vector<Settled> settled_;
  // Of the latest round.
  bool is_outdated_ = false;
  std::vector<compiler::CpuOps> culprits_;
  std::vector<std::string> failures_;
};

}  // namespace

Plan load_plan(mil::Function function, const ProgramOptions& options, Suspects& suspects,
               LoadReport& report) {
  MappedFiles files = mil::files_of(function);
  if (options.load.verbatim) files.add(options.load.verbatim->text);
  return files.read(
      [&] { return PlanLoader(std::move(function), options, suspects, report).load(); });
}

}  // namespace aneext::runtime
