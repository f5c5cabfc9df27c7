#include "compiler/precision/tables.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "compiler/precision/heads.hpp"
#include "compiler/precision/judge.hpp"
#include "compiler/report/estimate.hpp"

namespace aneext::compiler {
namespace {

// Error is traded for time: tables that would halve the estimate may add 3%, before the limit.
constexpr double kErrorPerSavedShare = 1.0 / 16;
constexpr double kMinSavedShare = 0.02;
// The rest of the promise is for inputs somewhat smaller than the samples, which the guard admits.
constexpr double kMaxError = kLargestError / 2;

double estimate(const mil::Calibration& calibration, std::span<const Sample> samples, Chip chip) {
  // Samples mostly share their shapes, and the largest says most.
  const auto size = [](const Sample& sample) { return -affordable_runs(sample.function); };
  const Compilation compilation(std::ranges::max_element(samples, {}, size)->function, chip,
                                {.calibration = calibration});
  double seconds = 0;
  for (std::size_t i = 0; i < compilation.clusters().size(); ++i) {
    if (compilation.clusters()[i].device == Device::Ane)
      seconds += estimate_seconds(compilation.engine_function(i), compilation.target());
  }
  return seconds;
}

}  // namespace

double choose_tables(mil::Calibration calibration, std::span<const Sample> samples, Chip chip,
                     const TrialErrors& errors) {
  double least = std::exchange(calibration.least_tabled, 0);
  if (least == 0 || calibration.is_provisional) return 0;
  if (samples.empty()) return least;
  if (!has_range_of(calibration.ranges, "gelu") && !has_range_of(calibration.ranges, "silu"))
    return 0;
  // A confident softmax would hide what the next input shows, so then each table must do on its
  // own.
  const auto shows_errors = [](const Sample& one) { return outputs_show_errors(one.function); };
  if (!std::ranges::all_of(samples, shows_errors)) least = kTableSteps.back();

  const double spelled_seconds = estimate(calibration, samples, chip);
  std::vector<double> spelled_errors;
  double last_share = 0;
  for (const double step : kTableSteps) {
    if (step < least) continue;
    mil::Calibration tried = calibration;
    tried.least_tabled = step;
    const double share = 1 - estimate(tried, samples, chip) / spelled_seconds;
    if (!(share >= kMinSavedShare)) break;
    if (std::exchange(last_share, share) == share) continue;
    const auto is_worth = [&](double error, double spelled) {
      return error <= std::min(std::hypot(spelled, kErrorPerSavedShare * share), kMaxError);
    };
    const std::vector<double> found = errors(tried);
    if (is_worth(std::ranges::max(found), 0)) return step;
    if (spelled_errors.empty()) spelled_errors = errors(calibration);
    if (std::ranges::equal(found, spelled_errors, is_worth)) return step;
  }
  return 0;
}

}  // namespace aneext::compiler
