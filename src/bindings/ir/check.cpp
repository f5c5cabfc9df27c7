// The checker's findings and the rules, as plain tuples that aneext._check gives names to.

#include <pybind11/stl.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "aneext/compile.hpp"
#include "bindings/arguments.hpp"
#include "bindings/arrays.hpp"
#include "bindings/samples.hpp"
#include "bindings/without_gil.hpp"
#include "compiler/rules/rules.hpp"
#include "mil/parser.hpp"
#include "mil/printer.hpp"
#include "runtime/check.hpp"
#include "runtime/names.hpp"

namespace aneext::bindings {
namespace {

using Arguments = compiler::NamedInputs;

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

py::tuple check_module(const mil::Module& module, py::handle chip_name_given, py::handle name,
                       py::handle shapes, py::handle inputs, double tolerance, bool verbatim,
                       py::handle samples, py::handle cpu_ops, bool guard) {
  const Chip chip = parse_chip(text_from_python(chip_name_given, "chip"));
  const mil::Function& declared =
      module.function(name.is_none() ? "" : text_from_python(name, "function"));
  const Arguments given = read_arguments(declared, inputs);
  CompileOptions options{.shapes = shapes_from_python(shapes, declared.inputs),
                         .samples = samples_from_python(declared, samples),
                         .cpu_ops = cpu_ops_from_python(cpu_ops),
                         .guard = guard};
  const auto traced = inputs.is_none() ? std::nullopt : std::optional(tolerance);

  runtime::Checked checked;
  {
    const WithoutGil unlocked;
    checked = verbatim ? runtime::check_verbatim(declared, chip, given, traced)
                       : runtime::check_compiled(declared, chip, std::move(options), given, traced);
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
                                       segment.guard_seconds, lenient_text(segment.mil),
                                       note_rows(segment.warnings)));
  }
  return py::make_tuple(chip_name(chip), chip_name(treated_as(chip)), finding_rows, segment_rows,
                        checked.numerics ? numerics_row(*checked.numerics, declared) : py::none(),
                        checked.call ? py::object(py::make_tuple(
                                           checked.call->first, lenient_text(checked.call->second)))
                                     : py::none());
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
