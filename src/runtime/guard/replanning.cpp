#include "runtime/guard/replanning.hpp"

#include <utility>

#include "backends/registry.hpp"
#include "core/host.hpp"
#include "core/stopwatch.hpp"
#include "core/warning.hpp"

namespace aneext::runtime {
namespace {

compiler::Plan load_apart(const mil::Function& function, ProgramOptions options, LoadReport& report,
                          std::vector<std::string>& warnings) {
  // The program's own pool has a lock, which a forked child would wait for in vain.
  options.load.constants = std::make_shared<transforms::ConstantPool>(backends::evaluate);
  Suspects suspects;
  compiler::Plan plan = load_plan(function, options, suspects, report);
  warnings.insert(warnings.end(), report.warnings.begin(), report.warnings.end());
  throw_if_stopped();
  return plan;
}

}  // namespace

std::optional<Planned> Replanning::widen(std::vector<std::string>& warnings) const {
  const HeldWarnings held(warnings);
  const Stopwatch watch;
  const Chip chip = options.plan.chip.value();
  mil::Calibration calibration = mil::calibration_in(function.attributes);
  calibration.is_provisional = true;
  std::vector<compiler::Sample> samples;
  for (const compiler::NamedInputs& given : inputs) {
    samples.push_back({function, compiler::complete_arguments(function, given)});
    mil::widen(calibration.ranges, compiler::measure(samples.back(), chip));
  }
  if (options.allow_cpu) {
    compiler::keep_strays_on_cpu(calibration, samples, chip, true);
  } else if (!compiler::outputs_hold(calibration, samples, chip)) {
    return {};
  }

  auto widened = std::make_shared<mil::Function>(function);
  mil::set_calibration(widened->attributes, calibration);
  LoadReport report{.compile_seconds = watch.seconds()};
  ProgramOptions strict = options;
  // The present plan is a better fallback than the CPU alone.
  strict.may_fall_back = false;
  compiler::Plan plan = load_apart(*widened, std::move(strict), report, warnings);
  return Planned{std::move(widened),
                 store->add(std::move(plan), options.stage, report, &calibration)};
}

Planned Replanning::load(std::vector<std::string>& warnings) const {
  const HeldWarnings held(warnings);
  LoadReport report;
  compiler::Plan plan = load_apart(function, options, report, warnings);
  return {std::make_shared<mil::Function>(function),
          store->add(std::move(plan), options.stage, report)};
}

Planned Replanning::leave_to_cpu(const std::string& reason) const {
  std::vector<std::string> none;
  return Replanning{function, {}, options.on_cpu(reason), store}.load(none);
}

}  // namespace aneext::runtime
