#include "runtime/stages/staged_program.hpp"

#include <algorithm>
#include <iterator>

#include "core/stopwatch.hpp"
#include "core/text.hpp"
#include "core/warning.hpp"

namespace aneext::runtime {
namespace {

// A call of a speech model needs about five.
constexpr std::size_t kMaxCpuVariants = 64;

StagePath path_of(StagePath outer, std::size_t stage) {
  outer.push_back(stage);
  return outer;
}

void add_guards(const SpecializedProgram& specialized, std::vector<std::weak_ptr<Guard>>& guards) {
  if (specialized.guard) guards.push_back(specialized.guard);
  if (!specialized.stages) return;
  for (const std::shared_ptr<SpecializedProgram>& stage : specialized.stages->loaded) {
    if (stage) add_guards(*stage, guards);
  }
}

}  // namespace

void StageLoader::require_open() const {
  if (is_closed_) throw Error("the program is closed");
}

ProgramOptions StageLoader::options_at(StagePath path, const std::string& cpu_reason) const {
  require_open();
  ProgramOptions options = cpu_reason.empty() ? options_ : options_.on_cpu(cpu_reason);
  options.stage = std::move(path);
  return options;
}

ProgramOptions StageLoader::options() {
  const std::lock_guard lock(mutex_);
  return options_at({}, {});
}

std::shared_ptr<SpecializedProgram> StageLoader::load(mil::Function& function, LoadReport& report,
                                                      const std::string& cpu_reason) {
  const std::lock_guard lock(mutex_);
  return load_part(function, options_at({}, cpu_reason), report);
}

std::shared_ptr<SpecializedProgram> StageLoader::load_part(mil::Function& function,
                                                           const ProgramOptions& options,
                                                           LoadReport& report) {
  std::optional<transforms::Stages> cut;
  if (!options.plan.verbatim)
    cut = transforms::cut_into_stages(function, {options.engine != nullptr, options.allow_cpu});
  if (!cut)
    return load_specialized(std::exchange(function, {}), {options, store_, core_}, suspects_,
                            report);
  return std::make_shared<SpecializedProgram>(
      SpecializedProgram{.core = core_, .stages = load_stages(std::move(*cut), options, report)});
}

std::shared_ptr<const StagedProgram> StageLoader::load_stages(transforms::Stages cut,
                                                              const ProgramOptions& options,
                                                              LoadReport& report) {
  StagedProgram program{std::move(cut), options.stage};
  for (const transforms::Stage& stage : program.cut.stages) {
    if (options.allow_cpu || stage.cpu_reason.empty()) continue;
    fail("some ops cannot run on the Neural Engine; allow_cpu lets the CPU run them:\n  ",
         stage.cpu_reason);
  }
  for (const transforms::Stage& stage : program.cut.stages) {
    ProgramOptions own = stage.cpu_reason.empty() ? options : options.on_cpu(stage.cpu_reason);
    own.stage = path_of(options.stage, program.loaded.size());
    std::shared_ptr<SpecializedProgram>& loaded = program.loaded.emplace_back();
    if (stage.is_free()) {
      if (own.engine == nullptr) program.cpu_reason = own.plan.cpu_reason;
      Segment segment{Device::Cpu, {}, program.cpu_reason};
      if (own.engine != nullptr)
        segment = {own.engine->device(), {}, cat("not compiled yet: ", stage.cause)};
      for (const mil::Op& op : stage.function.body.ops) segment.ops.push_back(op.kind);
      store_->place(own.stage, {std::move(segment)});
      continue;
    }
    LoadReport part{.compile_seconds = std::exchange(report.compile_seconds, 0)};
    loaded = load_specialized(stage.function, {own, store_, core_}, suspects_, part);
    report.compiled_segments += part.compiled_segments;
    std::ranges::move(part.warnings, std::back_inserter(report.warnings));
  }
  return std::make_shared<const StagedProgram>(std::move(program));
}

std::shared_ptr<SpecializedProgram> StageLoader::find(
    const std::shared_ptr<const StagedProgram>& owner, std::size_t stage,
    const transforms::Specialization& fixed) {
  const BriefLock lock;
  const auto found = std::ranges::find_if(variants_, [&](const Variant& variant) {
    return !variant.owner.owner_before(owner) && !owner.owner_before(variant.owner) &&
           variant.stage == stage && variant.specialized->fixed == fixed;
  });
  if (found == variants_.end()) return nullptr;
  std::rotate(found, found + 1, variants_.end());
  return variants_.back().specialized;
}

std::size_t StageLoader::count_engine_variants() {
  std::vector<Variant> orphans;  // Unloaded after the lock is released.
  const BriefLock lock;
  const auto gone = std::ranges::stable_partition(variants_, [](const Variant& variant) {
    return !variant.on_engine || !variant.owner.expired();
  });
  std::ranges::move(gone, std::back_inserter(orphans));
  variants_.erase(gone.begin(), gone.end());
  return static_cast<std::size_t>(std::ranges::count(variants_, true, &Variant::on_engine));
}

void StageLoader::drop_idle_requests() {
  std::vector<std::shared_ptr<RequestState>> idle;  // Destroyed after the lock is released.
  const BriefLock lock;
  for (const Variant& variant : variants_) take_idle_requests(*variant.specialized, idle);
}

void StageLoader::drop_oldest(bool on_engine, std::size_t kept) {
  Variant dropped;
  const BriefLock lock;
  if (std::cmp_less_equal(std::ranges::count(variants_, on_engine, &Variant::on_engine), kept))
    return;
  const auto oldest = std::ranges::find(variants_, on_engine, &Variant::on_engine);
  dropped = std::move(*oldest);
  variants_.erase(oldest);
}

std::shared_ptr<SpecializedProgram> StageLoader::variant(
    const std::shared_ptr<const StagedProgram>& program, std::size_t stage,
    transforms::Specialization fixed) {
  if (std::shared_ptr<SpecializedProgram> found = find(program, stage, fixed)) return found;
  const std::lock_guard slow_lock(mutex_);
  if (std::shared_ptr<SpecializedProgram> found = find(program, stage, fixed)) return found;

  drop_idle_requests();
  const Stopwatch watch;
  const transforms::Stage& free = program->cut.stages[stage];
  std::string cpu_reason = program->cpu_reason;
  require_open();
  mil::Function function = transforms::specialize(free.function, fixed, *options_.load.constants);
  store_->store_calibration_in(function);
  LoadReport report{.compile_seconds = watch.seconds()};
  if (cpu_reason.empty() && count_engine_variants() >= kMaxEngineSpecializations) {
    const std::string cause = cat(free.cause, ", and the Neural Engine holds ",
                                  kMaxEngineSpecializations, " programs for such values already");
    if (options_.allow_cpu) cpu_reason = cause;
    if (!options_.allow_cpu) drop_oldest(true, kMaxEngineSpecializations - 1);
    if (!std::exchange(has_warned_, true)) {
      core_->mailbox.post(cat(cause, options_.allow_cpu ? "; the CPU takes any others"
                                                        : "; each other is a compile"),
                          WarningKind::General);
    }
  }
  std::shared_ptr<SpecializedProgram> loaded;
  {
    const HeldWarnings held(report.warnings);
    loaded = load_part(function, options_at(path_of(program->path, stage), cpu_reason), report);
  }
  loaded->fixed = std::move(fixed);
  for (std::string& warning : report.warnings)
    core_->mailbox.post(std::move(warning), WarningKind::General);
  {
    const BriefLock lock;
    variants_.push_back({program, stage, loaded, cpu_reason.empty()});
  }
  // Only now, so that the new one could share the weights of the old.
  drop_oldest(false, kMaxCpuVariants);
  return loaded;
}

std::vector<std::weak_ptr<Guard>> StageLoader::guards(const SpecializedProgram& specialized) const {
  std::vector<std::weak_ptr<Guard>> found;
  add_guards(specialized, found);
  if (!specialized.stages) return found;
  const BriefLock lock;
  for (const Variant& variant : variants_) add_guards(*variant.specialized, found);
  return found;
}

void StageLoader::close() {
  std::vector<Variant> variants;  // Unloaded after the locks are released.
  const std::lock_guard slow_lock(mutex_);
  options_ = {};
  is_closed_ = true;
  const BriefLock lock;
  variants.swap(variants_);
}

}  // namespace aneext::runtime
