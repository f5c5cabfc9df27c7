#include "aneext/compile.hpp"

#include <utility>

#include "backends/registry.hpp"
#include "core/stopwatch.hpp"
#include "core/text.hpp"
#include "mil/walk.hpp"
#include "runtime/buckets.hpp"
#include "runtime/padding_check.hpp"
#include "runtime/program_state.hpp"
#include "runtime/samples.hpp"
#include "runtime/source.hpp"

namespace aneext {
namespace runtime {
namespace {

void check_options(const CompileOptions& options) {
  if (options.threads < 0) fail<InputError>("threads cannot be ", options.threads);
  if (options.io_dtype && options.io_dtype != DType::Float16 &&
      options.io_dtype != DType::Float32) {
    fail<InputError>("io_dtype must be float16 or float32, not ", *options.io_dtype);
  }
  if (options.io_dtype && options.verbatim) {
    fail<InputError>("io_dtype changes the program, so it cannot go with verbatim");
  }
  if (options.verbatim && !(options.samples.empty() && options.cpu_ops.empty())) {
    fail<InputError>("samples and cpu_ops change the program, so they cannot go with verbatim");
  }
  if (options.verbatim && !options.buckets.empty())
    fail<InputError>("buckets need free dimensions, so they cannot go with verbatim");
  if (options.verbatim && options.background) {
    fail<InputError>("background lets the CPU answer, so it cannot go with verbatim");
  }
  if (!options.emulate.empty() && options.device == Device::Ane) {
    fail<InputError>("emulate runs on the CPU, so it cannot go with the device \"ane\"");
  }
}

ProgramOptions resolve(const CompileOptions& options) {
  ProgramOptions resolved{
      .background = options.background,
      .may_fall_back = options.device == Device::Auto && options.emulate.empty(),
      .allow_cpu = options.allow_cpu || options.device != Device::Ane,
      .plan = {.verbatim = options.verbatim, .guard = options.guard},
      .load = {.threads = options.threads,
               .constants = std::make_shared<transforms::ConstantPool>(backends::evaluate),
               .scratch = std::make_shared<backends::ScratchPool>(),
               .cache = options.cache,
               .verify = options.verify,
               .emulate_refusals = true}};
  if (options.emulate.empty() && options.device == Device::Cpu) return resolved;
  const backends::Backend& engine = options.emulate.empty()
                                        ? backends::backend_for(Device::Ane)
                                        : backends::emulator_for(parse_chip(options.emulate));
  if (options.device == Device::Ane) engine.require_available();
  const backends::BackendInfo info = engine.describe();
  if (info.available) {
    resolved.engine = &engine;
    resolved.plan.chip = info.chip;
  } else {
    resolved.plan.cpu_reason = cat("the Neural Engine is not available: ", info.reason);
  }
  return resolved;
}

mil::Function unchanged_function(mil::Function function, const Shapes& shapes) {
  for (std::size_t i = 0; i < function.inputs.size(); ++i) {
    if (!is_static(function.body.params[i]->type.shape)) {
      fail<InputError>("verbatim needs fixed shapes, but the input ",
                       quote(function.inputs[i].name), " has the shape ",
                       function.body.params[i]->type.shape);
    }
  }
  if (!shapes.empty())
    fail<InputError>("shapes changes the program, so it cannot go with verbatim");
  mil::normalize(function.body);
  function.buckets = {};
  mil::set_calibration(function.attributes, {});
  return function;
}

}  // namespace

Program compile(const Source& source, const CompileOptions& options) {
  check_options(options);
  ProgramOptions resolved = resolve(options);
  const Stopwatch watch;
  const mil::Function& given = source.module->function(options.function);
  mil::Function function;
  if (options.verbatim) {
    function = unchanged_function(given, options.shapes);
    if (resolved.uses_engine()) resolved.load.verbatim = source.as_written(given);
  } else {
    function = transforms::specialize(given, {.shapes = options.shapes}, *resolved.load.constants);
    if (options.io_dtype)
      function = transforms::with_io_dtype(std::move(function), *options.io_dtype);
    set_buckets(function, options.buckets);
    check_padding(function, resolved.load);
    // A guard may calibrate it later, and a calibration goes by names.
    if (options.guard && resolved.plan.chip) mil::name_values(function);
    calibrate(function, options.samples, options.cpu_ops, resolved.plan.chip, resolved.allow_cpu);
  }
  return Program(
      std::make_shared<ProgramState>(std::move(function), std::move(resolved), watch.seconds()));
}

}  // namespace runtime

Program compile(const std::string& source, const CompileOptions& options) {
  runtime::Files weights;
  for (const auto& [path, data] : options.weights) {
    weights[path] = Bytes::copy_of({reinterpret_cast<const char*>(data.data()), data.size()});
  }
  if (!runtime::is_mil_text(source)) {
    return runtime::compile(runtime::Source::from_path(source, weights), options);
  }
  return runtime::compile(runtime::Source::from_text(Bytes::copy_of(source), std::move(weights)),
                          options);
}

}  // namespace aneext
