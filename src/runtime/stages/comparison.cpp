#include "runtime/stages/comparison.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "compiler/precision/judge.hpp"
#include "compiler/precision/survey.hpp"
#include "core/dtype.hpp"
#include "core/text.hpp"
#include "mil/walk.hpp"

namespace aneext::runtime {
namespace {

using compiler::Constants;

// More than near ties explain.
bool are_too_many(std::int64_t differing, std::int64_t of) { return differing > 2 + of / 10; }

mil::ConstantPtr recorded(const std::multimap<std::string, mil::ConstantPtr>& values,
                          const std::string& name, const mil::Type& type) {
  mil::ConstantPtr found;
  for (auto [at, end] = values.equal_range(name); at != end; ++at) {
    if (at->second->type != type) continue;
    if (found && found->data.text() != at->second->data.text()) return nullptr;
    found = at->second;
  }
  return found;
}

/// Empty unless they are too far apart.
std::string describe_stray(const std::string& name, const compiler::Difference& difference) {
  if (difference.differs_in_infinities || std::isinf(difference.error))
    return cat(name, " differs from fp32 in what is NaN or infinite");
  if (difference.error <= compiler::kLargestError) return {};
  return cat(name, " is off by ", compiler::two_digits(100 * difference.error), "%");
}

std::string judge_mask(const std::string& name, const mil::Constant& exact,
                       const mil::Constant& got) {
  const std::vector<float> right = exact.floats();
  const std::vector<float> found = got.floats();
  std::int64_t flips = 0;
  for (std::size_t i = 0; i < right.size(); ++i) flips += right[i] != found[i];
  if (!are_too_many(flips, std::ranges::count(right, 1.0F))) return {};
  return cat(flips, " elements of ", quote(name), " differ from fp32");
}

// Choices may differ only if what they are made from does not stray.
std::string judge_grounds(const compiler::Sample& stage, const StagedRecord& record,
                          const backends::LoadOptions& options) {
  Constants fed = stage.arguments;
  bool is_fed_otherwise = false;
  for (std::size_t i = 0; i < fed.size(); ++i) {
    const mil::ConstantPtr given =
        recorded(record.inputs, stage.function.inputs[i].name, fed[i]->type);
    if (!given || given->data.text() == fed[i]->data.text()) continue;
    fed[i] = given;
    is_fed_otherwise = true;
  }
  if (!is_fed_otherwise) return {};
  mil::Block probe = stage.function.body;
  probe.results.clear();
  std::vector<const mil::Op*> choosers;
  const auto is_of_floats = [](const mil::ValuePtr& value) { return is_float(value->type.dtype); };
  for (const mil::Op& op : stage.function.body.ops) {
    if (std::ranges::all_of(op.results, is_of_floats)) continue;
    mil::for_each_outer_operand(op, [&](const mil::ValuePtr& value) {
      if (value->constant || !value->type.is_tensor() || !is_of_floats(value)) return;
      probe.results.push_back(value);
      choosers.push_back(&op);
    });
  }
  if (choosers.empty()) return {};
  const Constants exact = compiler::run_body(stage.function, probe, stage.arguments, options);
  const Constants got = compiler::run_body(stage.function, probe, fed, options);
  for (std::size_t i = 0; i < choosers.size(); ++i) {
    std::string stray = describe_stray(cat("what ", choosers[i]->describe(), " reads"),
                                       compiler::compare(*exact[i], *got[i]));
    if (!stray.empty()) return stray;
  }
  return {};
}

Constants replay_stage(compiler::Sample& stage, const StagedRecord& record,
                       const backends::LoadOptions& options, std::string& stray) {
  Constants arguments = stage.arguments;
  Constants results = compiler::Runner(stage.function, {}, options).run(arguments);
  bool choices_differ = false;
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (is_float(results[i]->type.dtype)) continue;
    const std::string& name = stage.function.outputs[i];
    const mil::ConstantPtr chosen = recorded(record.outputs, name, results[i]->type);
    if (!chosen || chosen->data.text() == results[i]->data.text()) continue;
    choices_differ = true;
    if (stray.empty() && chosen->type.dtype == DType::Bool)
      stray = judge_mask(name, *results[i], *chosen);
    results[i] = chosen;
  }
  if (choices_differ && stray.empty()) stray = judge_grounds(stage, record, options);
  stage.arguments = std::move(arguments);
  return results;
}

}  // namespace

Comparison compare_with_fp32(compiler::Sample whole, const StagedRecord& record,
                             const backends::LoadOptions& options) {
  Comparison comparison{std::vector<double>(record.results.size(), HUGE_VAL)};
  Constants expected;
  try {
    expected = walk_stages(whole, {}, [&](compiler::Sample& stage, const std::string&) {
      return replay_stage(stage, record, options, comparison.stray);
    });
  } catch (const InputError& error) {
    comparison.stray = cat("the model runs, but in fp32 it raises (", error.what(), ")");
    return comparison;
  }
  std::vector<std::string> names;
  names.reserve(whole.function.outputs.size());
  for (const std::string& name : whole.function.outputs) names.push_back("output " + quote(name));
  for (std::size_t i = 0; i < whole.arguments.size(); ++i) {
    if (!whole.function.body.params[i]->type.is_state()) continue;
    names.push_back("state " + quote(whole.function.inputs[i].name));
    expected.push_back(whole.arguments[i]);
  }
  for (std::size_t i = 0; i < record.results.size(); ++i) {
    const Shape& shape = expected[i]->type.shape;
    const Shape& found = record.results[i]->type.shape;
    std::string stray;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (are_too_many(std::abs(shape[axis] - found[axis]), shape[axis]))
        stray = cat(names[i], " has the shape ", found, ", and in fp32 ", shape);
    }
    if (shape == found) {
      const compiler::Difference difference = compiler::compare(*expected[i], *record.results[i]);
      comparison.errors[i] = difference.error;
      if (is_float(expected[i]->type.dtype)) stray = describe_stray(names[i], difference);
    }
    if (comparison.stray.empty()) comparison.stray = std::move(stray);
  }
  return comparison;
}

}  // namespace aneext::runtime
