// What `doctor`, `classes`, `selftest` and the fit of the estimate need to know.

#include <pybind11/stl.h>

#include "backends/ane/backend.hpp"
#include "backends/ane/burst.hpp"
#include "backends/ane/cache/settings.hpp"
#include "backends/ane/driver/driver.hpp"
#include "backends/cpu/blas.hpp"
#include "backends/cpu/isa.hpp"
#include "bindings/bindings.hpp"
#include "bindings/without_gil.hpp"
#include "compiler/report/estimate.hpp"
#include "mil/walk.hpp"

namespace aneext::bindings {
namespace {

using namespace py::literals;
namespace ane = backends::ane;

py::dict describe_engine() {
  const ane::EngineStatus& engine = ane::status();
  return py::dict("available"_a = engine.available, "reason"_a = engine.reason,
                  "simulated"_a = engine.simulated, "name"_a = engine.name,
                  "rules"_a = chip_name(engine.chip), "cores"_a = engine.cores,
                  "os_build"_a = engine.os_build, "virtual_machine"_a = engine.virtual_machine);
}

py::list describe_selectors() {
  py::list rows;
  for (const ane::SelectorCheck& check : ane::selector_checks()) {
    rows.append(py::dict("method"_a = check.method, "feature"_a = check.feature,
                         "expected"_a = check.expected, "found"_a = check.found,
                         "ok"_a = check.ok));
  }
  return rows;
}

py::dict describe_classes() {
  py::dict classes;
  for (const ane::ClassListing& listing : ane::framework_classes()) {
    py::dict methods;
    for (const auto& method : listing.methods) methods[py::str(method.selector)] = method.encoding;
    classes[py::str(listing.name)] = methods;
  }
  return classes;
}

py::dict describe_burst(const std::string& folder, const std::string& key, const Shape& shape,
                        int requests, int programs, bool chained, bool gated, bool keep) {
  const ane::Burst burst{folder, key, shape, requests, programs, chained, gated, keep};
  const ane::BurstResult result = without_gil([&] { return ane::run_burst(burst); });
  return py::dict("cache_hit"_a = result.cache_hit, "wiring"_a = result.wiring,
                  "peak_in_flight"_a = result.peak_in_flight, "order"_a = result.order,
                  "first_values"_a = result.first_values, "errors"_a = result.errors);
}

// Of the text as it is written, since that is what was timed.
py::dict describe_terms(const mil::Module& module, const std::string& chip) {
  mil::Block body = module.function().body;
  mil::normalize(body);
  const compiler::Terms terms = compiler::count_terms(body, compiler::target_for(parse_chip(chip)));
  py::dict amounts;
  for (std::size_t i = 0; i < terms.size(); ++i)
    amounts[py::str(compiler::kTermNames[i])] = terms[i];
  return amounts;
}

}  // namespace

void bind_diagnostics(py::module_& module) {
  module.def("cpu_kernels", [] {
    return py::make_tuple(backends::cpu::isa_name(backends::cpu::best_isa()),
                          backends::cpu::has_blas());
  });
  module.def("version", &ane::version);
  module.def("engine_status", &describe_engine);
  module.def("selector_checks", &describe_selectors);
  module.def("framework_classes", &describe_classes);
  module.def("compile_pause", &ane::compile_pause);
  module.def("estimate_terms", &describe_terms);
  module.def("run_burst", &describe_burst, "folder"_a, "key"_a, "shape"_a, py::kw_only(),
             "requests"_a = 1, "programs"_a = 1, "chained"_a = false, "gated"_a = false,
             "keep"_a = false);
}

}  // namespace aneext::bindings
