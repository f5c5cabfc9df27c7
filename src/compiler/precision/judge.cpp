#include "compiler/precision/judge.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <utility>
#include <vector>

#include "compiler/precision/heads.hpp"
#include "compiler/work.hpp"
#include "core/dtype.hpp"

namespace aneext::compiler {
namespace {

constexpr double kLeastTolerance = 0.02;
constexpr double kInfiniteError = std::numeric_limits<double>::infinity();

mil::ConstantPtr rounded_to_half(const mil::Constant& constant) {
  return mil::make_constant(DType::Float16, constant.type.shape, constant.floats());
}

// A cache is mostly what it was, which would hide any error in its few new rows.
double error_of_update(const Constants& arguments, const mil::Constant& exact,
                       const mil::Constant& got) {
  const std::int64_t count = exact.count();
  const auto is_mostly_kept = [&](const mil::ConstantPtr& before) {
    if (before->type.shape != exact.type.shape || !is_float(before->type.dtype)) return false;
    std::int64_t kept = 0;
    for (std::int64_t probe = 0; probe < kManyElements; ++probe) {
      const std::int64_t at = count * probe / kManyElements;
      kept += before->number(at) == exact.number(at);
    }
    return 4 * kept >= 3 * kManyElements;
  };
  if (count < 4 * kManyElements) return 0;
  const auto before = std::ranges::find_if(arguments, is_mostly_kept);
  if (before == arguments.end()) return 0;
  const std::vector<float> old = (*before)->floats();
  std::vector<float> right = exact.floats();
  std::vector<float> found = got.floats();
  std::size_t changed = 0;
  for (std::size_t i = 0; i < old.size(); ++i) {
    if (right[i] == old[i]) continue;
    right[changed] = right[i];
    found[changed++] = found[i];
  }
  if (std::cmp_less(changed, kManyElements)) return 0;
  right.resize(changed);
  found.resize(changed);
  const Shape shape{std::ssize(right)};
  return compare(*mil::make_constant(got.type.dtype, shape, right),
                 *mil::make_constant(got.type.dtype, shape, found))
      .error;
}

}  // namespace

double affordable_runs(const mil::Function& function) {
  // In multiply-adds, of which an element costs the emulation about 16.
  constexpr double kAffordableWork = 4e7;
  double work = 1;
  for (const Op& op : function.body.ops) {
    work += static_cast<double>(multiply_adds(op));
    for (const ValuePtr& result : op.results)
      work += result->type.is_tensor() ? 16 * static_cast<double>(count_of(result)) : 0;
  }
  return kAffordableWork / work;
}

// Deep models gather a few percent from rounding alone, and quantised activations flip by whole
// steps. Only the CPU mends that, which costs a small model nothing.
double tolerance_for(const mil::Function& function) {
  const bool quantizes = std::ranges::count(function.body.ops, "quantize", &Op::kind) > 0;
  return quantizes || affordable_runs(function) < 1 ? kLargestError : kLeastTolerance;
}

float outlier_level(std::span<const float> numbers) {
  constexpr std::size_t kBias = 127;
  constexpr std::size_t kLeastOutlier = kBias + 9;  // 512
  constexpr std::size_t kGap = 4;
  std::array<std::int64_t, 256> octaves = {};
  for (const float x : numbers) ++octaves[std::bit_cast<std::uint32_t>(x) >> 23 & 255U];
  std::int64_t below = 0;
  std::size_t last = 0;
  for (std::size_t octave = 1; octave < 255; ++octave) {
    if (octaves[octave] == 0) continue;
    // One small number among large ones may be so by chance.
    if (octave >= kLeastOutlier && octave > last + kGap && below > 1)
      return std::bit_cast<float>(static_cast<std::uint32_t>(octave << 23));
    below += octaves[octave];
    last = octave;
  }
  return HUGE_VALF;
}

Difference compare(const mil::Constant& exact, const mil::Constant& got) {
  // A mask can be -inf here. It is saturated before it is used.
  constexpr float kSurelyMask = -1e9F;
  const std::vector<float> right = exact.floats();
  const std::vector<float> found = got.floats();
  Difference difference;
  double squared_error = 0;
  double squared_size = 0;
  const float outlier = outlier_level(right);
  double ordinary_error = 0;
  double ordinary_size = 0;
  for (std::size_t i = 0; i < right.size(); ++i) {
    if (std::isnan(right[i]) && !std::isnan(found[i])) {
      difference.misses_nan = true;
      squared_error = kInfiniteError;
    }
    if (std::isinf(right[i]) ? found[i] != right[i] : std::isinf(found[i]))
      difference.differs_in_infinities = true;
    if (!std::isfinite(right[i]) || (right[i] <= kSurelyMask && found[i] < -kHalfMax)) continue;
    const double error = static_cast<double>(found[i]) - right[i];
    squared_error += std::isnan(error) ? kInfiniteError : error * error;
    squared_size += static_cast<double>(right[i]) * right[i];
    difference.largest = std::max<double>(difference.largest, std::abs(right[i]));
    if (std::abs(right[i]) >= outlier) continue;
    ordinary_error += error * error;
    ordinary_size += static_cast<double>(right[i]) * right[i];
  }
  if (ordinary_size > 0 && ordinary_error / ordinary_size > squared_error / squared_size) {
    squared_error = ordinary_error;
    squared_size = ordinary_size;
  }
  difference.size = std::sqrt(squared_size);
  difference.error = std::sqrt(
      squared_error / (squared_size > 0 ? squared_size : static_cast<double>(right.size()) + 1));
  return difference;
}

Judgement judge(const mil::Function& function, const Constants& arguments,
                const Constants& expected, const Constants& got, double tolerance) {
  Judgement judgement;
  double worst = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const bool is_output = i < function.outputs.size();
    const DType dtype = is_output ? function.body.results[i]->type.dtype : got[i]->type.dtype;
    // No device can give more than the port holds.
    const Difference difference =
        dtype == DType::Float16 ? compare(*rounded_to_half(*expected[i]), *rounded_to_half(*got[i]))
                                : compare(*expected[i], *got[i]);
    if (!is_float(dtype)) {
      judgement.choices_differ = judgement.choices_differ || difference.error > kLeastTolerance;
      continue;
    }
    double error = difference.error;
    // The error of a few numbers varies much from one input to the next.
    const bool is_few = got[i]->count() < kManyElements;
    double allowed = is_few ? kLargestError : tolerance;
    if (is_output && error > allowed && std::isfinite(error) && difference.size > 0) {
      const double usual = usual_size(function, i, difference.largest, arguments) *
                           std::sqrt(static_cast<double>(got[i]->count()));
      if (usual > difference.size) {
        error *= difference.size / usual;
        allowed = kLargestError;
      }
    }
    const double of_update = error_of_update(arguments, *expected[i], *got[i]);
    if (of_update > kLargestError) error = std::max(error, of_update);
    if (difference.differs_in_infinities) error = kInfiniteError;
    judgement.error = std::max(judgement.error, error);
    if (error <= std::max(allowed, worst)) continue;
    worst = error;
    judgement.stray = i;
    judgement.error_of_stray = std::max(error, difference.error);
  }
  return judgement;
}

bool draws_random_numbers(const mil::Function& function) {
  bool draws = false;
  mil::for_each_op(function.body,
                   [&](const Op& op) { draws = draws || has_trait(op, Trait::Random); });
  return draws;
}

}  // namespace aneext::compiler
