#include "runtime/check.hpp"

#include <algorithm>
#include <cmath>
#include <iterator>

#include "backends/registry.hpp"
#include "compiler/precision/emulation.hpp"
#include "compiler/precision/judge.hpp"
#include "compiler/work.hpp"
#include "runtime/samples.hpp"
#include "runtime/stages/comparison.hpp"
#include "transforms/shape_sources.hpp"

namespace aneext::runtime {
namespace {

using compiler::Constants;
using compiler::Sample;

constexpr transforms::CutOptions kCut{.for_engine = true};

// Of ops that the engine's compiler does not see, or not yet.
compiler::Report report_uncompiled(const mil::Function& function, Device device,
                                   const std::string& reason) {
  const compiler::Note note{
      device == Device::Cpu ? compiler::Verdict::Cpu : compiler::Verdict::Uncertain,
      compiler::Rule::StaticShapes, reason};
  compiler::Report report{.segments = {{device, reason}}};
  for (const mil::Op& op : function.body.ops) {
    report.findings.push_back({{op.kind, op.origin}, 0, {note}});
    bool is_known = !transforms::has_free_results(op);
    mil::for_each_operand(op, [&](const mil::ValuePtr& value) {
      is_known = is_known && is_static(value->type.shape);
    });
    if (is_known) report.segments[0].multiply_adds += compiler::multiply_adds(op);
  }
  return report;
}

/// Gathers the reports on a function's stages.
class Checker {
 public:
  Checker(const mil::Block& written, Chip chip, bool guard, std::optional<double> tolerance)
      : written_(written), chip_(chip), options_{.guard = guard}, tolerance_(tolerance) {}

  /// Without `arguments`, it is not traced.
  void add_stage(const mil::Function& function, const Constants* arguments) {
    compiler::Compilation compilation(function, chip_, options_);
    const std::size_t first_op = checked.report.findings.size();
    append(compiler::report_on(compilation, written_));
    if (!tolerance_ || arguments == nullptr) return;
    const Sample sample{function, *arguments};
    compiler::Numerics numerics = compiler::trace_numerics(compilation, *arguments, *tolerance_);
    if (numerics.first && numerics.first->op != compiler::kNoSource) numerics.first->op += first_op;
    for (const double error : numerics.output_errors) largest_ = std::max(largest_, error);
    if (!checked.numerics || !checked.numerics->first) checked.numerics = std::move(numerics);
    const bool holds =
        compiler::outputs_hold(mil::calibration_in(function.attributes), {&sample, 1}, chip_);
    if (!checked.call || !holds || (checked.call->first && checked.call->second.empty()))
      checked.call = {holds, holds ? compiler::rehearse(sample, chip_) : ""};
  }

  void add_without_values(const transforms::Stages& cut) {
    for (const transforms::Stage& stage : cut.stages) {
      if (!stage.cpu_reason.empty()) {
        append(report_uncompiled(stage.function, Device::Cpu, stage.cpu_reason));
      } else if (stage.is_free()) {
        append(report_uncompiled(stage.function, Device::Ane, stage.cause));
      } else {
        add_stage(stage.function, nullptr);
      }
      if (!stage.is_free()) continue;
      checked.report.segments.back().warnings.push_back(
          {compiler::Verdict::Uncertain, compiler::Rule::StaticShapes,
           cat(stage.cause, ", so the work after it is judged and counted only with inputs")});
    }
  }

  void add_with_values(const Sample& whole) {
    Sample exact = whole;
    walk_stages(exact, kCut, [&](Sample& stage, const std::string& cpu_reason) {
      if (cpu_reason.empty()) {
        add_stage(stage.function, &stage.arguments);
      } else {
        append(report_uncompiled(stage.function, Device::Cpu, cpu_reason));
      }
      return compiler::Runner(stage.function).run(stage.arguments);
    });
    if (!tolerance_) return;
    if (!checked.call) checked.call = {true, ""};
    if (!checked.numerics) checked.numerics.emplace();
    checked.numerics->output_errors = output_errors(whole);
  }

  Checked checked;

 private:
  void append(compiler::Report more) {
    for (compiler::Finding& finding : more.findings)
      finding.segment += checked.report.segments.size();
    std::ranges::move(more.findings, std::back_inserter(checked.report.findings));
    std::ranges::move(more.segments, std::back_inserter(checked.report.segments));
  }

  StagedRecord emulate(Sample whole) const {
    StagedRecord record;
    record.results = walk_stages(whole, kCut, [&](Sample& stage, const std::string& cpu_reason) {
      const Constants arguments = stage.arguments;
      Constants results = compiler::Runner(stage.function).run(stage.arguments);
      if (cpu_reason.empty()) {
        compiler::Compilation compilation(stage.function, chip_, options_);
        std::copy_n(compiler::Emulation(compilation).run(arguments).begin(), results.size(),
                    results.begin());
      }
      for (std::size_t i = 0; i < arguments.size(); ++i)
        record.inputs.emplace(stage.function.inputs[i].name, arguments[i]);
      for (std::size_t i = 0; i < results.size(); ++i)
        record.outputs.emplace(stage.function.outputs[i], results[i]);
      return results;
    });
    return record;
  }

  std::vector<double> output_errors(const Sample& whole) {
    // Two runs of a random op differ, so the largest error of any stage stands for them.
    std::vector<double> errors(whole.function.outputs.size(), largest_);
    if (compiler::draws_random_numbers(whole.function)) return errors;
    try {
      const Comparison comparison = compare_with_fp32(whole, emulate(whole), {});
      if (!comparison.stray.empty()) checked.call = {false, ""};
      return comparison.errors;
    } catch (const InputError&) {
      // The model takes these inputs, so it was the engine's values that it refused.
      checked.call = {false, ""};
      std::ranges::fill(errors, HUGE_VAL);
      return errors;
    }
  }

  const mil::Block& written_;
  const Chip chip_;
  const compiler::CompilationOptions options_;
  const std::optional<double> tolerance_;
  double largest_ = 0;
};

}  // namespace

Checked check_compiled(mil::Function written, Chip chip, CompileOptions options,
                       const compiler::NamedInputs& given, std::optional<double> tolerance) {
  for (std::size_t i = 0; i < written.body.ops.size(); ++i) written.body.ops[i].origin.source = i;
  mil::Function calibrated = written;
  if (!options.samples.empty() || !options.cpu_ops.empty()) {
    transforms::ConstantPool pool(backends::evaluate);
    calibrated = transforms::specialize(written, {options.shapes}, pool);
    calibrate(calibrated, options.samples, options.cpu_ops, chip);
  }
  const bool by_sample = !options.samples.empty() && options.shapes.empty() && !tolerance;
  const compiler::NamedInputs inputs =
      by_sample ? read_inputs(calibrated, options.samples[0]) : given;
  Sample whole{compiler::specialize_for(calibrated, std::move(options.shapes), inputs), {}};
  const bool has_values = by_sample || tolerance;
  if (has_values) whole.arguments = compiler::complete_arguments(whole.function, inputs);

  Checker checker(written.body, chip, options.guard, tolerance);
  const bool has_shapes = std::ranges::all_of(
      whole.function.body.params, [](const auto& param) { return is_static(param->type.shape); });
  const std::optional<transforms::Stages> cut =
      has_shapes ? transforms::cut_into_stages(whole.function, kCut) : std::nullopt;
  if (!cut) {
    checker.add_stage(whole.function, &whole.arguments);
  } else if (has_values) {
    checker.add_with_values(whole);
  } else {
    checker.add_without_values(*cut);
  }
  return std::move(checker.checked);
}

Checked check_verbatim(mil::Function function, Chip chip, const compiler::NamedInputs& given,
                       std::optional<double> tolerance) {
  for (std::size_t i = 0; i < function.inputs.size(); ++i) {
    const std::string& name = function.inputs[i].name;
    const Shape& shape = function.body.params[i]->type.shape;
    if (!is_static(shape)) {
      fail<InputError>("verbatim needs fixed shapes, but the input ", quote(name),
                       " has the shape ", shape);
    }
    if (given.contains(name) && given.at(name)->type.shape != shape) {
      fail<InputError>("input ", quote(name), " has the shape ", shape, ", not ",
                       given.at(name)->type.shape);
    }
  }
  Checked checked{compiler::report_verbatim(function, compiler::target_for(chip))};
  // A program that is refused has no values on the engine.
  if (tolerance && checked.report.segments[0].device == Device::Ane) {
    checked.numerics = compiler::trace_verbatim(
        function, chip, compiler::complete_arguments(function, given), *tolerance);
  }
  return checked;
}

}  // namespace aneext::runtime
