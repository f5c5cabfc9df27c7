#include "runtime/guard/inspection.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "backends/convert.hpp"
#include "compiler/precision/judge.hpp"
#include "compiler/precision/survey.hpp"
#include "core/dtype.hpp"
#include "core/text.hpp"
#include "mil/rearrange.hpp"

namespace aneext::runtime {
namespace {

// Where the results are choices or random, the error of the values before them is not known.
constexpr double kAssumedError = 0.005;

std::string describe_stray(const mil::Function& function, const compiler::Plan& plan,
                           std::size_t index, double error, const mil::Constant& expected) {
  const std::size_t outputs = plan.outputs.size();
  std::string name = index < outputs ? cat("output ", quote(plan.outputs[index].name))
                                     : cat("state ", quote(plan.states[index - outputs].name));
  const transforms::UseDef ir(function.body);
  if (const mil::Op* op = index < outputs ? ir.producer(function.body.results[index]) : nullptr)
    name = cat(op->describe(), ", which gives ", name, ",");
  if (std::isinf(error)) return cat(name, " differs from fp32 in what is NaN or infinite");
  return cat(name, " is off by ", compiler::two_digits(100 * error), "%, at values up to ",
             compiler::two_digits(compiler::compare(expected, expected).largest));
}

/// `padded`, with its first corner repeated along each axis.
mil::ConstantPtr with_corner_repeated(const mil::Constant& padded, const Shape& corner) {
  const Shape& shape = padded.type.shape;
  std::vector<double> numbers;
  for (std::int64_t i = 0; i < padded.count(); ++i) {
    std::int64_t source = 0;
    std::int64_t stride = 1;
    for (std::size_t axis = shape.size(); axis-- > 0; stride *= shape[axis])
      source += i / stride % shape[axis] % corner[axis] * stride;
    numbers.push_back(padded.number(source));
  }
  return mil::make_constant(padded.type.dtype, shape, numbers);
}

bool holds_nan(const mil::ConstantPtr& value) {
  return std::ranges::any_of(value->floats(), [](float x) { return std::isnan(x); });
}

}  // namespace

Inspection::Inspection(const mil::Function& function, const compiler::Runner& reference,
                       const Route& route) {
  const compiler::Plan& plan = route.loaded()->plan;
  for (std::size_t i = 0; i < plan.inputs.size(); ++i)
    given_[plan.inputs[i].name] = copied(route.ports().inputs[i]);
  for (std::size_t i = 0; i < plan.states.size(); ++i)
    given_[plan.states[i].name] = copied(route.ports().states[i]);
  compiler::NamedInputs all = given_;
  for (const auto& [name, view] : route.loaded()->parameters) all[name] = constant_of(view);
  arguments_ = compiler::complete_arguments(function, all);

  compiler::Constants after = arguments_;
  try {
    expected_ = reference.run(after);
  } catch (const InputError&) {
    // Bounds that a state's update refuses get the same message whether a run is checked or not.
    if (!route.error()) route.results();
    throw;
  }
  for (std::size_t i = 0; i < after.size(); ++i) {
    if (function.body.params[i]->type.is_state()) expected_.push_back(after[i]);
  }
  if (route.is_all_zeros() && std::ranges::any_of(expected_, holds_nan))
    flaw_ = "the inputs are all zeros, for which the model gives NaN";
  for (const auto& [name, value] : given_) {
    if (!std::ranges::all_of(value->floats(), [](float x) { return x < HUGE_VALF; }))
      flaw_ = cat(quote(name), " holds NaN or infinity");
  }
  if (route.true_shapes() != nullptr && is_sample())
    fill_padding(function, reference, route, std::move(all));
}

void Inspection::fill_padding(const mil::Function& function, const compiler::Runner& reference,
                              const Route& route, compiler::NamedInputs all) {
  compiler::NamedInputs filled = given_;
  const std::vector<compiler::PlanPort>& inputs = route.loaded()->plan.inputs;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Shape& corner = route.true_shapes()->inputs[i];
    mil::ConstantPtr& value = filled.at(inputs[i].name);
    if (corner == value->type.shape) continue;
    if (element_count(corner) == 0) return;
    all[inputs[i].name] = value = with_corner_repeated(*value, corner);
  }
  const compiler::Constants arguments = compiler::complete_arguments(function, all);
  try {
    compiler::Constants overwritten = arguments;
    if (std::ranges::any_of(reference.run(overwritten), holds_nan)) return;
  } catch (const InputError&) {
    return;
  }
  filled_ = std::move(filled);
  filled_arguments_ = arguments;
}

void Inspection::answer(const PortViews& ports) const {
  auto next = expected_.begin();
  for (const auto* views : {&ports.outputs, &ports.states}) {
    for (const backends::View& view : *views) {
      const mil::Constant& value = **next++;
      backends::Conversion(backends::Layout::dense(value.type.dtype, value.type.shape), view.layout)
          .run(value.data.data(), view.buffer->data());
    }
  }
}

Inspection::Verdict Inspection::judge(const Route& route, const mil::Function& function,
                                      const ProgramOptions& options, bool may_vouch,
                                      bool needs_cause) const {
  const compiler::Plan& plan = route.loaded()->plan;
  const Chip chip = options.plan.chip.value();
  Verdict verdict;
  try {
    if (route.error()) std::rethrow_exception(route.error());
    compiler::Constants got;
    for (const backends::View& result : route.results()) got.push_back(constant_of(result));
    compiler::Constants expected = expected_;
    const TrueShapes* trimmed = route.true_shapes();
    for (std::size_t i = 0; trimmed != nullptr && i < trimmed->outputs.size(); ++i) {
      const Shape& shape = trimmed->outputs[i];
      for (mil::ConstantPtr* result : {&expected[i], &got[i]}) {
        if (element_count(shape) > 0) *result = mil::sliced(*result, Shape(shape.size()), shape);
      }
    }
    const bool is_random = compiler::draws_random_numbers(function);
    const compiler::Judgement judgement = is_random
                                              ? compiler::Judgement{}
                                              : compiler::judge(function, arguments_, expected, got,
                                                                compiler::tolerance_for(function));
    verdict.error = judgement.error;
    verdict.holds = !judgement.stray;
    if (const std::optional<std::size_t> index = judgement.stray) {
      verdict.cause =
          describe_stray(function, plan, *index, judgement.error_of_stray, *expected[*index]);
    } else if (judgement.choices_differ && !is_sample()) {
      // This is no near tie: the engine takes NaN for infinity.
      verdict = {.cause = flaw_};
    } else if (is_random || judgement.choices_differ) {
      std::vector<compiler::Sample> samples = {{function, arguments_}};
      if (filled_) samples.push_back({function, filled_arguments_});
      verdict.error = std::max(verdict.error, kAssumedError);
      verdict.holds =
          compiler::outputs_hold(mil::calibration_in(function.attributes), samples, chip);
      if (!verdict.holds) verdict = {.cause = "values inside the model stray from fp32"};
    } else if (!std::ranges::any_of(got, [](const auto& x) { return is_float(x->type.dtype); })) {
      verdict.error = kAssumedError;
    }
  } catch (const InputError& error) {
    verdict = {.cause = error.what()};
  }
  if (!may_vouch && (verdict.holds || !needs_cause)) return verdict;

  const std::vector<compiler::Risk>& risks = plan.guard.value().risks;
  if (!verdict.holds || route.saw_infinity() ||
      !std::ranges::all_of(risks, &compiler::Risk::is_seen)) {
    const compiler::Survey survey =
        compiler::survey(function, chip, risks, arguments_, options.load);
    verdict.room = survey.overflows ? 0 : survey.room;
    if (!verdict.holds || verdict.room < compiler::kLeastRoom) {
      if (!survey.cause.empty()) verdict.cause = survey.cause;
      return verdict;
    }
  }
  // Only the CPU could mend what a rehearsal finds.
  if (options.allow_cpu) verdict.cause = compiler::rehearse({function, arguments_}, chip);
  if (options.allow_cpu && filled_ && verdict.cause.empty())
    verdict.cause = compiler::rehearse({function, filled_arguments_}, chip);
  verdict.vouches = verdict.cause.empty();
  return verdict;
}

}  // namespace aneext::runtime
