#pragma once

#include <pybind11/pybind11.h>

#include <exception>
#include <string_view>

namespace aneext::bindings {

namespace py = pybind11;

// One for each file, called in this order.
void bind_errors(py::module_& module);
void bind_ir(py::module_& module);
void bind_rewriting(py::module_& module);
void bind_tensor(py::module_& module);
void bind_request(py::module_& module);
void bind_program(py::module_& module);
void bind_source(py::module_& module);
void bind_event(py::module_& module);
void bind_queue(py::module_& module);
void bind_diagnostics(py::module_& module);
void bind_cache(py::module_& module);
void bind_check(py::module_& module);
void bind_tokens(py::module_& module);

/// For text that quotes models or paths, which need not be valid UTF-8.
py::str lenient_text(std::string_view text);

/// The Python exception that stands for `error`: one of `aneext._errors` for ours.
py::object to_python_exception(const std::exception_ptr& error);

/// Makes `error` the current Python exception, for functions written against the C API.
void set_python_error(const std::exception_ptr& error) noexcept;

/// Runs the body of a C API function: gives its result as a new reference, or null with the
/// exception set.
template <class Body>
PyObject* guarded(Body&& body) {
  try {
    return body().release().ptr();
  } catch (const std::exception&) {
    set_python_error(std::current_exception());
    return nullptr;
  }
}

}  // namespace aneext::bindings
