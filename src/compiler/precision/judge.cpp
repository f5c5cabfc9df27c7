#include "compiler/precision/judge.hpp"

#include <algorithm>
#include <limits>
#include <vector>

#include "compiler/precision/factors.hpp"
#include "compiler/precision/homogeneity.hpp"
#include "compiler/precision/measure.hpp"
#include "compiler/work.hpp"
#include "core/dtype.hpp"

namespace aneext::compiler {
namespace {

constexpr double kLeastTolerance = 0.02;
constexpr double kInfiniteError = std::numeric_limits<double>::infinity();

mil::ConstantPtr rounded_to_half(const mil::Constant& constant) {
  return mil::make_constant(DType::Float16, constant.type.shape, constant.floats());
}

// A model's head sums many terms to one score, which is near zero for some inputs. Its error is no
// larger there, so it is measured against the size that such a sum has when nothing cancels by
// chance. 0 if the output is no such score, nor the sigmoid of one.
double usual_size(const mil::Function& function, std::size_t output, double largest,
                  const Constants& arguments) {
  constexpr double kShare = 0.125;
  const transforms::UseDef ir(function.body);
  const auto skip_views_and_biases = [&](const ValuePtr& value) {
    const Op* op = ir.producer(value);
    while (op != nullptr && op->has("x") &&
           (has_trait(*op, Trait::MovesData) || op->kind == "cast" || op->kind == "add")) {
      if (op->kind == "add" && !op->known("x") && !op->known("y")) break;
      op = ir.producer(op->input(op->kind == "add" && op->known("x") ? "y" : "x"));
    }
    return op;
  };
  const Op* head = skip_views_and_biases(function.body.results[output]);
  const bool is_probability = head != nullptr && head->kind == "sigmoid";
  if (is_probability) head = skip_views_and_biases(head->input("x"));
  if (head == nullptr || homogeneity_of(*head).law != Law::Product ||
      terms_summed(*head) < kManyElements) {
    return 0;
  }
  const Values factors = factors_of_product(*head);
  const Op* weights = ir.producer(factors[1]);
  if (!factors[1]->constant && (weights == nullptr || !weights->is_constexpr())) return 0;
  // A probability may be off by 0.01, but by no more than a fifth of itself.
  if (is_probability) return std::min(0.2, 4 * largest);

  double size = kShare * std::sqrt(terms_summed(*head));
  if (factors[1]->constant) size *= magnitudes_of(*factors[1]->constant).typical;
  const mil::Block probe = observed(function.body, [&](mil::Emitter& e, const ValuePtr& value) {
    if (std::ranges::count(factors, value) == 0) return ValuePtr{};
    return e.reduce("reduce_mean", e.apply("abs", value), first_axes(rank_of(value)));
  });
  for (const mil::ConstantPtr& mean : run_body(function, probe, arguments)) size *= mean->number();
  return std::isfinite(size) ? size : 0;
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

Difference compare(const mil::Constant& exact, const mil::Constant& got) {
  // A mask can be -inf here. It is saturated before it is used.
  constexpr float kSurelyMask = -1e9F;
  const std::vector<float> right = exact.floats();
  const std::vector<float> found = got.floats();
  Difference difference;
  double squared_error = 0;
  double squared_size = 0;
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
    const double allowed = is_few ? kLargestError : tolerance;
    if (is_few && is_output && error > allowed && std::isfinite(error) && difference.size > 0) {
      const double usual = usual_size(function, i, difference.largest, arguments) *
                           std::sqrt(static_cast<double>(got[i]->count()));
      error *= difference.size / std::max(difference.size, usual);
    }
    if (difference.differs_in_infinities) error = kInfiniteError;
    judgement.error = std::max(judgement.error, error);
    if (error <= std::max(allowed, worst)) continue;
    worst = error;
    judgement.stray = i;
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
