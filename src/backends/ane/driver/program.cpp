#include "backends/ane/driver/program.hpp"

#include <algorithm>
#include <chrono>
#include <thread>

#include "backends/ane/driver/binding.hpp"
#include "backends/ane/driver/failures.hpp"
#include "backends/ane/driver/system.hpp"
#include "core/text.hpp"

namespace aneext::backends::ane {
namespace {

bool addresses_alike(const Layout& a, const Layout& b) {
  if (a.dtype != b.dtype || a.shape != b.shape) return false;
  for (std::size_t axis = 0; axis < a.shape.size(); ++axis) {
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

// A memory fault on the engine is reported to panic the machine (R49), so nothing is assumed.
void check_views(const std::vector<View>& views, const PortWiring& ports) {
  if (views.size() != ports.layouts.size()) {
    fail<InputError>("the segment takes ", ports.layouts.size(), " tensors, not ", views.size());
  }
  for (std::size_t i = 0; i < views.size(); ++i) {
    const Layout& given = views[i].layout;
    const Layout& needed = ports.layouts[i];
    const std::string port = cat("the engine's port ", quote(ports.names[i]));
    if (!views[i].buffer || views[i].buffer->surface() == nullptr) {
      fail<InputError>(port, " needs a tensor in an IOSurface");
    }
    if (!addresses_alike(given, needed)) {
      fail<InputError>(port, " needs ", needed.dtype, " ", needed.shape, " with strides ",
                       needed.strides, ", not ", given.dtype, " ", given.shape, " with strides ",
                       given.strides);
    }
    if (views[i].buffer->size() < needed.size) {
      fail<InputError>(port, " needs a surface of ", needed.size, " bytes, not ",
                       views[i].buffer->size());
    }
  }
}

std::vector<View> zeroed_surfaces(const std::vector<Layout>& layouts) {
  std::vector<View> views;
  views.reserve(layouts.size());
  for (const Layout& layout : layouts) views.push_back({allocate_surface(layout.size), layout});
  return views;
}

}  // namespace

EngineProgram::EngineProgram(std::unique_ptr<LoadedModel> loaded, Wiring wiring)
    : loaded_(std::move(loaded)),
      wiring_(std::move(wiring)),
      reports_time_(has_feature(feature::kStatistics)) {}

// Apple frees a request's slot just after its handler returns. Every handler has been called by
// now, so one that stays for longer is only waiting in some autorelease pool.
EngineProgram::~EngineProgram() {
  const auto until = std::chrono::steady_clock::now() + std::chrono::milliseconds(500);
  while (*handlers_ > 0 && !is_forked_child() && std::chrono::steady_clock::now() < until) {
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
}

std::unique_ptr<Binding> EngineProgram::bind(std::vector<View> inputs, std::vector<View> outputs) {
  require_engine();
  check_views(inputs, wiring_.inputs);
  check_views(outputs, wiring_.outputs);
  return make_binding(std::static_pointer_cast<const EngineProgram>(shared_from_this()),
                      std::move(inputs), std::move(outputs));
}

RunReport EngineProgram::run_on_zeros() {
  return bind(zeroed_surfaces(inputs()), zeroed_surfaces(outputs()))->run();
}

void EngineProgram::enlarge_surfaces() {
  std::size_t size = 65536;
  for (const PortWiring* side : {&wiring_.inputs, &wiring_.outputs}) {
    for (const Layout& layout : side->layouts) size = std::max(size, layout.size);
  }
  for (PortWiring* side : {&wiring_.inputs, &wiring_.outputs}) {
    for (Layout& layout : side->layouts) layout.size = size;
  }
}

void EngineProgram::try_out() {
  for (bool enlarged = false;;) {
    try {
      reports_time_ = run_on_zeros().engine_nanoseconds != 0;
      return;
    } catch (const DeviceError& error) {
      if (is_short_surface(error) && !enlarged) {
        enlarge_surfaces();
        enlarged = true;
      } else if (reports_time_ && !is_stall(error)) {
        reports_time_ = false;
      } else {
        throw;
      }
    }
  }
}

Loaded load(const ModelSource& source) {
  require_engine();
  const auto start = std::chrono::steady_clock::now();
  std::unique_ptr<LoadedModel> loaded = LoadedModel::load(source);
  const std::optional<double> compile_seconds = loaded->compile_seconds();
  Wiring wiring = read_wiring(loaded->model().attributes(), source);
  const auto program = std::make_shared<EngineProgram>(std::move(loaded), std::move(wiring));
  program->try_out();

  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  const auto route =
      program->model().is_in_memory() ? feature::kMemoryRoute : feature::kFolderRoute;
  return {.executable = program,
          .cache_hit = !compile_seconds,
          .compile_seconds = compile_seconds.value_or(0),
          .load_seconds = elapsed.count() - compile_seconds.value_or(0),
          .wiring = cat(route, ", ", program->wiring().to_string())};
}

}  // namespace aneext::backends::ane
