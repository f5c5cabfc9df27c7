#include <string>

#include "bindings/bindings.hpp"

namespace aneext::bindings {
namespace {

// Left to itself, pybind11 aborts the process under pickle's protocols 0 and 1.
void refuse_pickling(const py::module_& module) {
  const auto refuse = [](py::handle self) {
    throw py::type_error(std::string("cannot pickle or copy a ") + Py_TYPE(self.ptr())->tp_name);
  };
  for (const auto& [name, member] : py::dict(module.attr("__dict__"))) {
    if (!PyType_Check(member.ptr())) continue;
    member.attr("__reduce__") = py::cpp_function(refuse, py::is_method(member));
  }
}

}  // namespace
}  // namespace aneext::bindings

PYBIND11_MODULE(_core, module) {
  namespace bindings = aneext::bindings;
  module.doc() = "The native core of aneext. Private.";
  bindings::bind_errors(module);
  bindings::bind_ir(module);
  bindings::bind_rewriting(module);
  bindings::bind_tensor(module);
  bindings::bind_request(module);
  bindings::bind_program(module);
  bindings::bind_source(module);
  bindings::bind_event(module);
  bindings::bind_queue(module);
  bindings::bind_diagnostics(module);
  bindings::bind_cache(module);
  bindings::bind_check(module);
  bindings::bind_tokens(module);
  bindings::refuse_pickling(module);
}
