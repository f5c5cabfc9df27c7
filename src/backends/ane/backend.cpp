#include "backends/ane/backend.hpp"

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
  constexpr std::size_t kMaxPorts = 255;
  if (values.empty() || values.size() > kMaxPorts) {
    fail<DeviceError>("the engine takes 1 to ", kMaxPorts, " inputs and as many outputs, not ",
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
                        const std::vector<Spelling>& spellings, const LoadOptions& options) {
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

class EngineBackend final : public Backend {
 public:
  Device device() const override { return Device::Ane; }

  BackendInfo describe() const override {
    const EngineStatus& engine = status();
    return {{Device::Ane, engine.available, engine.simulated, engine.name, engine.reason},
            engine.chip};
  }

  void require_available() const override { require_engine(); }
  std::shared_ptr<Buffer> allocate(std::size_t size) const override {
    return allocate_surface(size);
  }
  std::shared_ptr<Buffer> import_buffer(void* surface, std::size_t size) const override {
    return wrap_surface(surface, size);
  }
  std::shared_ptr<Fence> import_fence(void* event) const override {
    return wrap_shared_event(event);
  }
  bool takes_fences() const override { return status().events; }
  std::shared_ptr<Fence> make_fence() const override { return make_shared_event(); }

  Loaded load(mil::Function function, const LoadOptions& options) const override {
    require_engine();
    if (!options.verbatim)
      return build_and_verify(function, "main", spellings_of(function), options);
    const ModelText& model = *options.verbatim;
    mil::WeightFiles weights(model.folder, model.weights);
    const mil::Module module = mil::parse(model.text.text(), "model.mil", &weights);
    const mil::Function& written = module.function(model.function);
    return build_and_verify(written, written.name, {verbatim_spelling(model, module)}, options);
  }
};

}  // namespace

const Backend& backend() {
  static constexpr EngineBackend instance;
  return instance;
}

const char* version() { return ANEEXT_VERSION; }

}  // namespace aneext::backends::ane
