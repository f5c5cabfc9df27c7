#include "runtime/buckets.hpp"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <map>
#include <random>
#include <set>
#include <utility>

#include "compiler/precision/judge.hpp"
#include "compiler/precision/repair.hpp"
#include "compiler/precision/survey.hpp"
#include "core/dtype.hpp"
#include "core/text.hpp"
#include "mil/rearrange.hpp"
#include "runtime/views.hpp"
#include "transforms/specialize.hpp"

namespace aneext::runtime {
namespace {

// Sums in another order differ by far less.
constexpr double kPaddingTolerance = 1e-3;

using Sizes = std::map<std::string, std::int64_t>;

bool is_free_somewhere(const mil::Function& function, const std::string& dimension) {
  for (std::size_t i = 0; i < function.inputs.size(); ++i) {
    const std::vector<std::string>& names = function.inputs[i].dim_names;
    for (std::size_t axis = 0; axis < names.size(); ++axis) {
      if (names[axis] == dimension && function.body.params[i]->type.shape[axis] == kFreeDim)
        return !dimension.empty();
    }
  }
  return false;
}

Shapes shapes_at(const mil::Function& function, const Sizes& sizes) {
  Shapes shapes;
  for (std::size_t i = 0; i < function.inputs.size(); ++i) {
    const mil::Input& input = function.inputs[i];
    Shape shape = function.body.params[i]->type.shape;
    if (is_static(shape)) continue;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] != kFreeDim) continue;
      const auto size = input.dim_names.empty() ? sizes.end() : sizes.find(input.dim_names[axis]);
      shape[axis] = size == sizes.end() ? 1 : size->second;
    }
    shapes[input.name] = std::move(shape);
  }
  return shapes;
}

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

/// False if the model takes no inputs of these sizes, or no such values.
bool compare_padded(const mil::Function& function, const Sizes& sizes, const std::string& dimension,
                    const backends::LoadOptions& options) {
  const Shapes shapes = shapes_at(function, sizes);
  const Shapes bucket = padded_shapes(function, shapes);
  const mil::Function padded = transforms::specialize(function, {bucket}, *options.constants);
  mil::Function exact;
  try {
    exact = transforms::specialize(function, {shapes}, *options.constants);
  } catch (const InputError&) {
    return false;
  }
  const compiler::Runner exact_runner(exact, {}, options);
  const compiler::Runner padded_runner(padded, {}, options);
  const auto refuse = [&](const auto&... cause) {
    fail<InputError>("buckets cannot pad ", quote(dimension), " with zeros: at a size of ",
                     sizes.at(dimension), ", ", cause...);
  };
  bool has_compared = false;
  for (const double sign : {1, -1}) {
    compiler::NamedInputs inputs = made_up_inputs(exact, sign);
    compiler::Constants expected;
    try {
      expected = run_once(exact, exact_runner, inputs);
    } catch (const InputError&) {
      continue;
    }
    for (const auto& [name, shape] : bucket) {
      if (inputs.contains(name)) inputs[name] = padded_to(*inputs[name], shape);
    }
    const compiler::Constants got = run_once(padded, padded_runner, inputs);
    for (std::size_t i = 0; i < got.size(); ++i) {
      const std::string name =
          i < function.outputs.size() ? cat("output ", quote(function.outputs[i])) : "a state";
      const Shape& shape = expected[i]->type.shape;
      if (!fits_inside(shape, got[i]->type.shape))
        refuse(name, " would shrink from ", shape, " to ", got[i]->type.shape);
      if (element_count(shape) == 0) continue;
      const mil::ConstantPtr trimmed = mil::sliced(got[i], Shape(shape.size()), shape);
      const compiler::Difference difference = compiler::compare(*expected[i], *trimmed);
      if (difference.error > kPaddingTolerance || difference.differs_in_infinities) {
        refuse(name, " changes by ", compiler::two_digits(100 * difference.error),
               "%. The model needs a mask for the padding");
      }
    }
    has_compared = true;
    const auto is_float_input = [](const auto& input) {
      return is_float(input.second->type.dtype);
    };
    if (std::ranges::none_of(inputs, is_float_input)) break;
  }
  return has_compared;
}

}  // namespace

void set_buckets(mil::Function& function, const Buckets& given) {
  std::erase_if(function.buckets,
                [&](const auto& entry) { return !is_free_somewhere(function, entry.first); });
  for (const auto& [dimension, sizes] : given) {
    if (!is_free_somewhere(function, dimension))
      fail<InputError>("buckets: no input has a free dimension named ", quote(dimension));
    function.buckets[dimension] = sizes;
  }
  std::size_t combinations = 1;
  for (auto& [dimension, sizes] : function.buckets) {
    const std::set<std::int64_t> distinct(sizes.begin(), sizes.end());
    if (distinct.empty() || *distinct.begin() < 1 ||
        *distinct.rbegin() > std::numeric_limits<std::int32_t>::max())
      fail<InputError>("the buckets of ", quote(dimension), " must be positive sizes, not ", sizes);
    sizes.assign(distinct.begin(), distinct.end());
    combinations *= sizes.size();
    if (combinations > kMostBuckets)
      fail<InputError>("buckets: a program can have ", kMostBuckets, " combinations of sizes");
  }
  if (function.buckets.empty()) return;
  if (const std::vector<std::string> deciding = transforms::shape_inputs(function);
      !deciding.empty()) {
    fail<InputError>(
        "buckets need shapes that follow from those of the inputs, but here one depends on the "
        "values of ",
        quote(deciding[0]));
  }
}

Shapes padded_shapes(const mil::Function& function, Shapes shapes) {
  for (std::size_t i = 0; i < function.inputs.size(); ++i) {
    const mil::Input& input = function.inputs[i];
    for (std::size_t axis = 0; axis < input.dim_names.size(); ++axis) {
      const auto buckets = function.buckets.find(input.dim_names[axis]);
      if (buckets == function.buckets.end() ||
          function.body.params[i]->type.shape[axis] != kFreeDim)
        continue;
      std::int64_t& size = shapes.at(input.name)[axis];
      const auto next = std::ranges::lower_bound(buckets->second, size);
      if (next == buckets->second.end()) {
        fail<InputError>("input ", quote(input.name), ": ", quote(buckets->first), " is ", size,
                         ", past its last bucket of ", buckets->second.back());
      }
      size = *next;
    }
  }
  return shapes;
}

std::vector<Shapes> bucket_shapes(const mil::Function& function) {
  if (function.buckets.empty()) return {};
  std::vector<Sizes> combinations(1);
  for (const auto& [dimension, sizes] : function.buckets) {
    for (const Sizes& partial : std::exchange(combinations, {})) {
      for (const std::int64_t size : sizes) combinations.emplace_back(partial)[dimension] = size;
    }
  }
  std::vector<Shapes> shapes;
  shapes.reserve(combinations.size());
  for (const Sizes& sizes : combinations) shapes.push_back(shapes_at(function, sizes));
  return shapes;
}

std::vector<Shape> output_shapes(const mil::Function& function, const Shapes& shapes,
                                 transforms::ConstantPool& pool) {
  const mil::Function exact = transforms::specialize(function, {shapes}, pool);
  std::vector<Shape> found;
  for (const mil::ValuePtr& result : exact.body.results) found.push_back(result->type.shape);
  return found;
}

void require_padding_to_be_harmless(const mil::Function& function,
                                    const backends::LoadOptions& options) {
  // How many sizes in a row a model may refuse, as one of patches of 16 does.
  constexpr std::int64_t kMostTries = 64;
  Sizes least;
  for (const auto& [dimension, sizes] : function.buckets) least[dimension] = sizes[0];
  for (const auto& [dimension, sizes] : function.buckets) {
    std::int64_t previous = 0;
    for (const std::int64_t bucket : sizes) {
      // Much padding shows in a mean, and a stride can mind an odd size and not an even one.
      int compared = 0;
      const std::int64_t first = std::max(previous + 1, std::min(bucket / 2, bucket - 2));
      Sizes tried = least;
      for (std::int64_t size = first; size < std::min(bucket, first + kMostTries) && compared < 2;
           ++size) {
        tried[dimension] = size;
        compared += compare_padded(function, tried, dimension, options);
      }
      if (compared == 0 && first < bucket) {
        fail<InputError>("buckets cannot show that padding ", quote(dimension), " to ", bucket,
                         " is harmless: the model refuses every smaller input that was tried");
      }
      previous = bucket;
    }
  }
}

}  // namespace aneext::runtime
