// The checker's findings and the rules, as plain tuples that aneext._check gives names to.

#include <pybind11/stl.h>

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "backends/registry.hpp"
#include "bindings/arguments.hpp"
#include "bindings/arrays.hpp"
#include "bindings/without_gil.hpp"
#include "compiler/report/numerics.hpp"
#include "compiler/report/report.hpp"
#include "compiler/rules/rules.hpp"
#include "mil/parser.hpp"
#include "mil/printer.hpp"
#include "runtime/names.hpp"
#include "transforms/specialize.hpp"

namespace aneext::bindings {
namespace {

using Arguments = std::map<std::string, mil::ConstantPtr>;

Arguments read_arguments(const mil::Function& function, py::handle inputs) {
  Arguments arguments;
  for (const auto& [key, value] : dict_from_python(inputs, "inputs")) {
    const std::string name = text_from_python(key, "the name of an input");
    const std::size_t index = runtime::find_name(function.inputs, name);
    if (index == function.inputs.size()) fail<InputError>("there is no input ", quote(name));
    const DType dtype = function.body.params[index]->type.dtype;
    py::object owner;
    const runtime::ArrayRef array = borrow_array(value, owner, "input", name);
    arguments[name] = backends::constant_of(runtime::dense_copy(array, dtype, "input", name));
  }
  return arguments;
}

// Free dimensions come from the inputs, from `shapes`, or else from the model's default shapes.
mil::Function fix_function(const mil::Function& function, Shapes shapes,
                           const Arguments& arguments) {
  for (const auto& [name, value] : arguments) shapes[name] = value->type.shape;
  if (shapes.empty()) shapes = transforms::default_shapes(function);
  transforms::ConstantPool pool(backends::evaluate);
  mil::Function shaped = transforms::specialize(function, {std::move(shapes)}, pool);
  transforms::Specialization fixed;
  for (const std::string& name : transforms::shape_inputs(shaped)) {
    if (arguments.contains(name)) fixed.values[name] = arguments.at(name);
  }
  return fixed.values.empty() ? shaped : transforms::specialize(shaped, fixed, pool);
}

// Parameters and states that are not given have the values that a new request starts with.
std::vector<mil::ConstantPtr> complete_arguments(const mil::Function& function,
                                                 const Arguments& given) {
  std::vector<mil::ConstantPtr> arguments;
  for (const mil::Input& input : function.inputs) {
    const mil::Type& type = function.body.params[arguments.size()]->type;
    if (given.contains(input.name)) {
      arguments.push_back(given.at(input.name));
    } else if (input.initial) {
      arguments.push_back(input.initial);
    } else if (type.is_state()) {
      arguments.push_back(backends::constant_of(
          backends::allocate_view(backends::Layout::dense(type.dtype, type.shape))));
    } else {
      fail<InputError>("input ", quote(input.name), " is missing");
    }
  }
  return arguments;
}

py::tuple note_row(const compiler::Note& note) {
  return py::make_tuple(static_cast<int>(note.verdict), static_cast<int>(note.rule),
                        lenient_text(note.message));
}

py::list note_rows(const std::vector<compiler::Note>& notes) {
  py::list rows;
  for (const compiler::Note& note : notes) rows.append(note_row(note));
  return rows;
}

py::object numerics_row(const compiler::Numerics& numerics, const mil::Function& function) {
  py::dict errors;
  for (std::size_t i = 0; i < function.outputs.size(); ++i)
    errors[lenient_text(function.outputs[i])] = numerics.output_errors[i];
  if (!numerics.first) return py::make_tuple(py::none(), errors);
  const compiler::Divergence& first = *numerics.first;
  const py::object op =
      first.op == compiler::kNoSource ? py::object(py::none()) : py::int_(first.op);
  return py::make_tuple(py::make_tuple(op, first.overflows, note_row(first.note)), errors);
}

struct Checked {
  compiler::Report report = {};
  std::optional<compiler::Numerics> numerics = {};
};

// With a tolerance, it traces the numerics on `given`.
Checked check_compiled(mil::Function written, Chip chip, Shapes shapes, const Arguments& given,
                       std::optional<double> tolerance) {
  for (std::size_t i = 0; i < written.body.ops.size(); ++i) written.body.ops[i].origin.source = i;
  const mil::Function function = fix_function(written, std::move(shapes), given);
  compiler::Compilation compilation(function, chip);
  Checked checked{compiler::report_on(compilation, written.body)};
  if (tolerance) {
    checked.numerics =
        compiler::trace_numerics(compilation, complete_arguments(function, given), *tolerance);
  }
  return checked;
}

Checked check_verbatim(mil::Function function, Chip chip, const Arguments& given,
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
    checked.numerics =
        compiler::trace_verbatim(function, chip, complete_arguments(function, given), *tolerance);
  }
  return checked;
}

py::tuple check_module(const mil::Module& module, py::handle chip_name_given, py::handle name,
                       py::handle shapes, py::handle inputs, double tolerance, bool verbatim) {
  const Chip chip = parse_chip(text_from_python(chip_name_given, "chip"));
  const mil::Function& declared =
      module.function(name.is_none() ? "" : text_from_python(name, "function"));
  const Arguments given = read_arguments(declared, inputs);
  Shapes fixed = shapes_from_python(shapes);
  const auto traced = inputs.is_none() ? std::nullopt : std::optional(tolerance);

  Checked checked;
  {
    const WithoutGil unlocked;
    checked = verbatim ? check_verbatim(declared, chip, given, traced)
                       : check_compiled(declared, chip, std::move(fixed), given, traced);
  }

  py::list finding_rows;
  for (const compiler::Finding& finding : checked.report.findings) {
    const mil::Origin& origin = finding.op.origin;
    finding_rows.append(py::make_tuple(finding.op.kind, lenient_text(origin.label),
                                       lenient_text(origin.file ? *origin.file : ""), origin.line,
                                       finding.segment, note_rows(finding.notes)));
  }
  py::list segment_rows;
  for (const compiler::SegmentReport& segment : checked.report.segments) {
    segment_rows.append(py::make_tuple(device_name(segment.device), lenient_text(segment.reason),
                                       segment.multiply_adds, segment.estimated_seconds,
                                       lenient_text(segment.mil), note_rows(segment.warnings)));
  }
  return py::make_tuple(chip_name(chip), chip_name(treated_as(chip)), finding_rows, segment_rows,
                        checked.numerics ? numerics_row(*checked.numerics, declared) : py::none());
}

// For tests: the IR after these passes alone.
std::string run_passes(const mil::Module& module, const std::vector<std::string>& names,
                       const std::string& chip) {
  mil::Block body = module.function().body;
  mil::normalize(body);
  compiler::PassContext context{compiler::target_for(parse_chip(chip))};
  const auto passes = compiler::function_passes();
  for (const std::string& name : names) {
    const auto pass = std::ranges::find(passes, name, &compiler::Pass::name);
    if (pass == passes.end()) fail<InputError>("there is no pass ", quote(name));
    pass->run(body, context);
  }
  return mil::print_ir(body);
}

py::tuple engine_rules() {
  py::list rules;
  for (const compiler::RuleText& rule : compiler::all_rules()) {
    rules.append(py::make_tuple(static_cast<int>(rule.rule), static_cast<int>(rule.grade),
                                rule.sources, rule.fact, rule.response, rule.advice));
  }
  py::list sources;
  for (const compiler::RuleSource& source : compiler::rule_sources()) {
    sources.append(py::make_tuple(source.tag, source.repository, source.parts, source.hardware));
  }
  return py::make_tuple(rules, sources);
}

}  // namespace

void bind_check(py::module_& module) {
  module.def("check", &check_module);
  module.def("run_passes", &run_passes);
  module.def("engine_rules", &engine_rules);
  module.def("parse_without_weights", [](std::string_view text, const std::string& file) {
    const WithoutGil unlocked;
    return std::make_shared<mil::Module>(mil::parse(text, file));
  });
}

}  // namespace aneext::bindings
