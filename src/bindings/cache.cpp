// The compile cache, for `aneext cache` and for the weights that `aneext.llm` converts. Paths cross
// as bytes.

#include <pybind11/stl.h>

#include <memory>
#include <string>

#include "backends/ane/cache/cache_entry.hpp"
#include "backends/ane/cache/cache_folder.hpp"
#include "backends/ane/cache/settings.hpp"
#include "bindings/bindings.hpp"
#include "bindings/without_gil.hpp"

namespace aneext::bindings {
namespace {

using backends::ane::CacheEntry;

py::list describe_cache(const std::string& root) {
  py::list rows;
  for (const backends::ane::CachedProgram& program : backends::ane::list_cache(root)) {
    rows.append(py::make_tuple(py::bytes(program.folder), program.state, program.bytes,
                               program.last_used, backends::ane::is_in_use(program.folder)));
  }
  return rows;
}

py::object build_entry(const CacheEntry& entry, const py::function& build) {
  const FileLock turn = without_gil([&] { return entry.lock_for_building(); });
  const std::uint64_t before = backends::ane::folder_bytes(entry.folder());
  py::object result = build();
  if (const std::uint64_t after = backends::ane::folder_bytes(entry.folder()); after > before)
    backends::ane::note_growth(backends::ane::cache_root(), after - before);
  return result;
}

}  // namespace

void bind_cache(py::module_& module) {
  module.def("cache_root", [] { return py::bytes(backends::ane::cache_root()); });
  module.def("cache_limit", &backends::ane::cache_limit);
  module.def("list_cache", &describe_cache);
  module.def("trim_cache", &backends::ane::trim_cache);
  py::class_<CacheEntry>(module, "CacheEntry")
      .def(py::init([](const std::string& key) {
        return std::make_unique<CacheEntry>(backends::ane::cache_root(), key);
      }))
      .def_property_readonly("folder",
                             [](const CacheEntry& self) { return py::bytes(self.folder()); })
      .def("build", &build_entry)
      .def("note",
           [](const CacheEntry& self, std::string_view name) { return py::bytes(self.note(name)); })
      .def("set_note", &CacheEntry::set_note);
}

}  // namespace aneext::bindings
