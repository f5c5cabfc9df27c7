#include "backends/ane/engine.hpp"

#include "backends/ane/build.hpp"
#include "backends/ane/cache/cache_folder.hpp"
#include "backends/ane/verify.hpp"
#include "core/shape.hpp"
#include "core/text.hpp"
#include "mil/names.hpp"
#include "mil/parser.hpp"
#include "mil/weights.hpp"

namespace aneext::backends::ane {
namespace {

std::vector<Port> ports_of(const std::vector<mil::ValuePtr>& values, const mil::Names& names) {
  constexpr std::size_t kMostPorts = 255;
  if (values.empty() || values.size() > kMostPorts) {
    fail<DeviceError>("the engine takes 1 to ", kMostPorts, " inputs and as many outputs, not ",
                      values.size());
  }
  std::vector<Port> ports;
  for (const mil::ValuePtr& value : values) {
    const mil::Type& type = value->type;
    const std::string& name = names.at(value.get());
    if (!(type.is_tensor() || type.is_state()) || !is_static(type.shape)) {
      fail<DeviceError>("the engine's ports are tensors of fixed shapes, and ", quote(name), " is ",
                        to_string(type));
    }
    ports.push_back({name, type.dtype, type.shape, type.is_state()});
  }
  return ports;
}

Loaded build_and_verify(const mil::Function& function, const std::string& name,
                        const std::vector<Spelling>& spellings, const Options& options) {
  mil::Function spelled = function;
  mil::define_results(spelled);
  const mil::Names names = mil::assign_names(spelled);
  ModelSource ports;
  ports.function = name;
  ports.inputs = ports_of(spelled.body.params, names);
  ports.outputs = ports_of(spelled.body.results, names);
  Built built = build(spellings, std::move(ports), options.cache);

  // Only a pass is kept, and it speaks for one version's emulation and one wiring.
  const std::string verdict = cat("aneext ", version(), "\n", built.loaded.wiring);
  if (options.verify && built.entry->note(kVerifiedNote) != verdict) {
    verify(*built.loaded.executable, function);
    built.entry->set_note(kVerifiedNote, verdict);
  }
  return std::move(built.loaded);
}

}  // namespace

const char* version() { return ANEEXT_VERSION; }

Loaded load(const mil::Function& function, const Options& options) {
  require_engine();
  return build_and_verify(function, "main", spellings_of(function), options);
}

Loaded load(const Verbatim& program, const Options& options) {
  require_engine();
  mil::WeightFiles weights(program.folder, program.weights);
  const mil::Module module = mil::parse(program.text.text(), "model.mil", &weights);
  const mil::Function& function = module.function(program.function);
  return build_and_verify(
      function, function.name,
      {verbatim_spelling(program.text, module, program.weights, program.folder)}, options);
}

}  // namespace aneext::backends::ane
