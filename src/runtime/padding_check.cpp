#include "runtime/padding_check.hpp"

#include <algorithm>
#include <cmath>
#include <optional>
#include <random>
#include <set>
#include <utility>

#include "compiler/precision/judge.hpp"
#include "compiler/precision/survey.hpp"
#include "core/dtype.hpp"
#include "core/text.hpp"
#include "mil/rearrange.hpp"
#include "runtime/buckets.hpp"
#include "runtime/views.hpp"
#include "transforms/specialize.hpp"
#include "transforms/use_def.hpp"

namespace aneext::runtime {
namespace {

// Of a result's peak. Sums in another order differ by far less.
constexpr double kPaddingTolerance = 1e-3;

// A mask goes with another input, and has no features of its own.
bool may_be_mask(const mil::Function& function, std::size_t index) {
  const mil::Type& type = function.body.params[index]->type;
  const std::vector<std::string>& names = function.inputs[index].dim_names;
  if (!is_float(type.dtype)) return true;
  for (std::size_t axis = 0; axis < type.shape.size(); ++axis) {
    if (type.shape[axis] > 1 && (names.empty() || names[axis].empty())) return false;
  }
  return std::ranges::count_if(
             function.inputs, [](const mil::Input& input) { return !input.dim_names.empty(); }) > 1;
}

// Ones suit a mask, a length and a token. Values of one sign show an extreme that sees the zeros.
compiler::NamedInputs made_up_inputs(const mil::Function& function, double sign) {
  std::minstd_rand random(function.inputs.size());
  compiler::NamedInputs inputs;
  for (std::size_t i = 0; i < function.inputs.size(); ++i) {
    const mil::Type& type = function.body.params[i]->type;
    if (function.inputs[i].initial || type.is_state()) continue;
    std::vector<double> numbers(static_cast<std::size_t>(element_count(type.shape)), 1);
    if (!may_be_mask(function, i)) {
      for (double& x : numbers) x = sign * (0.1 + 0.9 * static_cast<double>(random()) * 0x1p-31);
    }
    inputs[function.inputs[i].name] = mil::make_constant(type.dtype, type.shape, numbers);
  }
  return inputs;
}

/// The outputs, and then the states.
compiler::Constants run_once(const mil::Function& function, const compiler::Runner& runner,
                             const compiler::NamedInputs& inputs) {
  compiler::Constants arguments = compiler::complete_arguments(function, inputs);
  compiler::Constants results = runner.run(arguments);
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (function.body.params[i]->type.is_state()) results.push_back(arguments[i]);
  }
  return results;
}

mil::ConstantPtr padded_to(const mil::Constant& value, const Shape& shape) {
  const backends::View view = allocate_view(backends::Layout::dense(value.type.dtype, shape));
  const Shape strides = backends::Layout::dense(value.type.dtype, value.type.shape).strides;
  write_padded({value.data.data(), value.type.dtype, value.type.shape, strides}, view, "");
  return constant_of(view);
}

/// The largest difference, as a share of the peak. A mean would lose a fault at the edge. A mask
/// is no part of the peak, and is judged by its own size.
double change_between(const mil::Constant& expected, const mil::Constant& got) {
  const std::vector<float> right = expected.floats();
  const std::vector<float> found = got.floats();
  const float outlier = std::min(compiler::outlier_level(right), 1e30F);
  float peak = 0;
  for (const float x : right) {
    if (std::abs(x) < outlier) peak = std::max(peak, std::abs(x));
  }
  double change = 0;
  for (std::size_t i = 0; i < right.size(); ++i) {
    if (right[i] == found[i] || (std::isnan(right[i]) && std::isnan(found[i]))) continue;
    const double share =
        std::abs(static_cast<double>(right[i]) - found[i]) / std::max(peak, std::abs(right[i]));
    change = std::isnan(share) ? HUGE_VAL : std::max(change, share);
  }
  return change;
}

/// Adds as outputs the scores that the model chooses from, since a choice can survive a change by
/// luck.
mil::Function with_scores(mil::Function function) {
  const transforms::UseDef ir(function.body);
  const std::size_t count = function.outputs.size();
  for (std::size_t i = 0; i < count; ++i) {
    mil::ValuePtr value = function.body.results[i];
    if (is_float(value->type.dtype)) continue;
    while (value && !is_float(value->type.dtype)) {
      const mil::Op* op = ir.producer(value);
      value = op != nullptr ? op->input_or_null("x") : nullptr;
    }
    if (!value || value->constant || !value->type.is_tensor()) continue;
    function.body.results.push_back(value);
    function.outputs.push_back(cat("the scores of ", function.outputs[i]));
  }
  return function;
}

class PaddingTrial {
 public:
  /// Throws `InputError` if the model does not take `shapes`, or their buckets.
  PaddingTrial(const mil::Function& function, const Shapes& shapes,
               const backends::LoadOptions& options)
      : shapes_(shapes),
        bucket_(padded_shapes(function, shapes)),
        exact_(with_scores(transforms::specialize(function, {shapes}, *options.constants))),
        padded_(with_scores(transforms::specialize(function, {bucket_}, *options.constants))),
        declared_outputs_(function.outputs.size()),
        exact_runner_(exact_, {}, options),
        padded_runner_(padded_, {}, options) {}

  const mil::Function& exact() const { return exact_; }

  /// Throws `InputError` if the model refuses `inputs`.
  compiler::Constants expect(const compiler::NamedInputs& inputs) const {
    return run_once(exact_, exact_runner_, inputs);
  }

  void compare(compiler::NamedInputs inputs, const compiler::Constants& expected) const {
    for (const auto& [name, shape] : bucket_) {
      if (inputs.contains(name)) inputs[name] = padded_to(*inputs[name], shape);
    }
    const compiler::Constants got = run_once(padded_, padded_runner_, inputs);
    const std::size_t outputs = exact_.outputs.size();
    for (std::size_t i = 0; i < expected.size(); ++i) {
      const bool is_score = i >= declared_outputs_ && i < outputs;
      // Scores of another shape may well be padded in the middle, and masked or cut off later.
      if (is_score &&
          (padded_.outputs.size() != outputs || got[i]->type.shape != expected[i]->type.shape))
        continue;
      const mil::ConstantPtr& found = got[i < outputs ? i : i - outputs + padded_.outputs.size()];
      const std::string name = is_score      ? quote(exact_.outputs[i])
                               : i < outputs ? cat("output ", quote(exact_.outputs[i]))
                                             : "a state";
      const Shape& shape = expected[i]->type.shape;
      if (!fits_inside(shape, found->type.shape))
        refuse(cat(name, " shrinks from ", shape, " to ", found->type.shape));
      if (element_count(shape) == 0) continue;
      const double change =
          change_between(*expected[i], *mil::sliced(found, Shape(shape.size()), shape));
      if (change > kPaddingTolerance) {
        refuse(cat(name, " changes by ", compiler::two_digits(100 * change),
                   "%. The model needs a mask that hides where it is 0"));
      }
    }
  }

 private:
  [[noreturn]] void refuse(const std::string& effect) const {
    const auto [from, to] = std::ranges::mismatch(shapes_, bucket_);
    fail<InputError>("buckets cannot pad input ", quote(from->first), " with zeros from ",
                     from->second, " to ", to->second, ": ", effect);
  }

  Shapes shapes_;
  Shapes bucket_;
  mil::Function exact_;
  mil::Function padded_;
  std::size_t declared_outputs_;
  compiler::Runner exact_runner_;
  compiler::Runner padded_runner_;
};

/// False if the model takes no inputs of these sizes, or none of the values.
bool try_sizes(const mil::Function& function, const DimensionSizes& sizes,
               const backends::LoadOptions& options) {
  std::optional<PaddingTrial> trial;
  // Padding in the middle, as after a flattening, shows only with more than one row.
  for (const std::int64_t others : {2, 1}) {
    try {
      trial.emplace(function, shapes_at(function, sizes, others), options);
      break;
    } catch (const InputError&) {
      continue;
    }
  }
  if (!trial) return false;
  bool has_compared = false;
  for (const double sign : {1, -1}) {
    const compiler::NamedInputs inputs = made_up_inputs(trial->exact(), sign);
    compiler::Constants expected;
    try {
      expected = trial->expect(inputs);
    } catch (const InputError&) {
      continue;
    }
    trial->compare(inputs, expected);
    has_compared = true;
    if (std::ranges::none_of(inputs,
                             [](const auto& input) { return is_float(input.second->type.dtype); }))
      break;
  }
  return has_compared;
}

}  // namespace

void check_padding(const mil::Function& function, const backends::LoadOptions& options) {
  // How many sizes in a row a model may refuse, as one of patches of 16 does.
  constexpr std::int64_t kMostTries = 32;
  DimensionSizes least;
  for (const auto& [dimension, sizes] : function.buckets) least[dimension] = sizes[0];
  for (const auto& [dimension, sizes] : function.buckets) {
    std::int64_t previous = 0;
    for (const std::int64_t bucket : sizes) {
      // The most padding, and two sizes in a row, since a stride can mind an odd one alone.
      const std::int64_t middle = std::min(std::midpoint(previous + 1, bucket), bucket - 2);
      std::set<std::int64_t> tried;
      for (const std::int64_t first : {previous + 1, middle, middle + 1}) {
        DimensionSizes at = least;
        for (std::int64_t& size = at[dimension] = first;
             size > previous && size < std::min(bucket, first + kMostTries); ++size) {
          if (tried.insert(size).second && try_sizes(function, at, options)) break;
        }
      }
      previous = bucket;
    }
  }
}

void check_padding(const mil::Function& function, const compiler::NamedInputs& inputs,
                   const backends::LoadOptions& options) {
  Shapes shapes;
  for (std::size_t i = 0; i < function.inputs.size(); ++i) {
    const std::string& name = function.inputs[i].name;
    if (!is_static(function.body.params[i]->type.shape)) shapes[name] = inputs.at(name)->type.shape;
  }
  const PaddingTrial trial(function, shapes, options);
  trial.compare(inputs, trial.expect(inputs));
}

}  // namespace aneext::runtime
