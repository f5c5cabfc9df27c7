#include "backends/ane/driver/program.hpp"

#include <algorithm>
#include <chrono>
#include <thread>

#include "backends/ane/driver/failures.hpp"
#include "backends/ane/driver/system.hpp"
#include "core/stopwatch.hpp"
#include "core/text.hpp"

namespace aneext::backends::ane {
namespace {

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
      reports_time_(loaded_->has_statistics()) {}

// Apple frees a request's slot just after its handler returns. Every handler has been called by
// now, so one that stays for longer is only waiting in some autorelease pool.
EngineProgram::~EngineProgram() {
  const auto until = std::chrono::steady_clock::now() + std::chrono::milliseconds(500);
  while (*handlers_ > 0 && !is_forked_child() && std::chrono::steady_clock::now() < until) {
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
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
      const auto binding = bind(zeroed_surfaces(inputs()), zeroed_surfaces(outputs()));
      reports_time_ = binding->run().engine_nanoseconds != 0;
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
  const Stopwatch watch;
  std::unique_ptr<LoadedModel> loaded = LoadedModel::load(source);
  const std::optional<double> compile_seconds = loaded->compile_seconds();
  Wiring wiring = read_wiring(loaded->model().attributes(), source);
  const auto program = std::make_shared<EngineProgram>(std::move(loaded), std::move(wiring));
  program->try_out();

  const auto route =
      program->model().is_in_memory() ? feature::kMemoryRoute : feature::kFolderRoute;
  return {.executable = program,
          .cache_hit = !compile_seconds,
          .compile_seconds = compile_seconds.value_or(0),
          .load_seconds = watch.seconds() - compile_seconds.value_or(0),
          .wiring = cat(route, ", ", program->wiring().to_string())};
}

}  // namespace aneext::backends::ane
