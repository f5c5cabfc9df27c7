#include "runtime/samples.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "compiler/precision/tables.hpp"
#include "runtime/names.hpp"
#include "runtime/stages/walk.hpp"
#include "runtime/views.hpp"

namespace aneext::runtime {
namespace {

compiler::Sample read_sample(const mil::Function& function, const Tensors& tensors,
                             bool& shows_anything) {
  const compiler::NamedInputs inputs = read_inputs(function, tensors);
  for (const auto& [name, value] : inputs) {
    for (const float number : value->floats()) {
      if (std::isnan(number)) fail<InputError>("input ", quote(name), " holds NaN");
      shows_anything = shows_anything || number != 0;
    }
  }
  // A missing input is named before it shows as a free shape.
  std::vector<mil::ConstantPtr> arguments = compiler::complete_arguments(function, inputs);
  return {compiler::specialize_for(function, {}, inputs), std::move(arguments)};
}

}  // namespace

compiler::NamedInputs read_inputs(const mil::Function& function, const Tensors& inputs) {
  compiler::NamedInputs read;
  for (const auto& [name, tensor] : inputs) {
    const std::size_t index = require_name(function.inputs, name, "input");
    const DType dtype = function.body.params[index]->type.dtype;
    read[name] = backends::constant_of(dense_copy(array_of(tensor.view()), dtype, "input", name));
  }
  return read;
}

void calibrate(mil::Function& function, const std::vector<Tensors>& samples,
               const std::vector<std::string>& cpu_ops, std::optional<Chip> chip, bool allow_cpu) {
  if (samples.empty() && cpu_ops.empty()) return;
  mil::name_values(function);
  mil::Calibration calibration = mil::calibration_in(function.attributes);
  calibration.cpu_ops.merge(compiler::match_cpu_ops(function, cpu_ops));
  // Samples that are gone may have ruled the tables out, so only the first ones can admit them.
  if (!samples.empty() && calibration.ranges.empty())
    calibration.least_tabled = compiler::kTableSteps.front();

  const std::vector<Chip> chips =
      chip ? std::vector{*chip} : std::vector{parse_chip("M1"), parse_chip("M4")};
  std::vector<compiler::Sample> read;
  const auto add = [&](compiler::Sample sample) {
    mil::widen(calibration.ranges, compiler::measure(sample, chips[0]));
    mil::add_sizes(calibration, sample.function);
    read.push_back(std::move(sample));
  };
  bool shows_anything = samples.empty();
  for (std::size_t i = 0; i < samples.size(); ++i) {
    try {
      compiler::Sample whole = read_sample(function, samples[i], shows_anything);
      const transforms::CutOptions options{true, allow_cpu};
      if (!transforms::cut_into_stages(whole.function, options)) {
        add(std::move(whole));
        continue;
      }
      walk_stages(whole, options, [&](compiler::Sample& stage, const std::string& cpu_reason) {
        if (cpu_reason.empty()) add(stage);
        return compiler::Runner(stage.function).run(stage.arguments);
      });
    } catch (const InputError& error) {
      fail<InputError>("samples[", i, "]: ", error.what());
    }
  }
  if (!shows_anything) fail<InputError>("the samples are all zeros, which show no range");
  for (const Chip judged : chips)
    compiler::keep_strays_on_cpu(calibration, read, judged, allow_cpu);
  mil::set_calibration(function.attributes, calibration);
}

}  // namespace aneext::runtime
