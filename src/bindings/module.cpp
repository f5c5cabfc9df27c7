#include <cstddef>
#include <string>

#include "bindings/bindings.hpp"
#include "bindings/native_methods.hpp"

namespace aneext::bindings {
namespace {

// Left to itself, pybind11 aborts the process under pickle's protocols 0 and 1.
void refuse_pickling(py::handle type) {
  const auto refuse = [](py::handle self) {
    throw py::type_error(std::string("cannot pickle or copy a ") + Py_TYPE(self.ptr())->tp_name);
  };
  type.attr("__reduce__") = py::cpp_function(refuse, py::is_method(type));
}

// For `self` or an argument, pybind11 makes a null pointer of None, and allocates raw memory for an
// object whose __init__ never ran. It reaches these two hooks only then, so good calls pay nothing.
void refuse_missing_objects(py::detail::type_info& type) {
  type.operator_new = [](std::size_t) -> void* { throw_uninitialized(); };
  type.implicit_conversions.push_back([](PyObject* given, PyTypeObject*) -> PyObject* {
    if (given == Py_None) throw py::reference_cast_error();  // As for any other wrong type.
    return nullptr;
  });
}

void guard_classes(const py::module_& module) {
  for (const auto& [name, member] : py::dict(module.attr("__dict__"))) {
    if (!PyType_Check(member.ptr())) continue;
    auto* const bound = py::detail::get_type_info(reinterpret_cast<PyTypeObject*>(member.ptr()));
    if (bound == nullptr) continue;  // An enum, which is Python's own.
    refuse_pickling(member);
    refuse_missing_objects(*bound);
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
  bindings::guard_classes(module);
}
