#include <new>
#include <string_view>

#include "aneext/error.hpp"
#include "bindings/bindings.hpp"
#include "core/warning.hpp"

namespace aneext::bindings {

namespace {

py::object from_errors_module(const char* name) {
  return py::module_::import("aneext._errors").attr(name);
}

py::object our_exception(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const ParseError& e) {
    return from_errors_module("ParseError")(lenient_text(e.what()), e.line(), e.column());
  } catch (const DeviceError& e) {
    return from_errors_module("DeviceError")(lenient_text(e.what()), lenient_text(e.domain()),
                                             e.code(), lenient_text(e.text()));
  } catch (const CompileError& e) {
    return from_errors_module("CompileError")(lenient_text(e.what()));
  } catch (const InputError& e) {
    return from_errors_module("InputError")(lenient_text(e.what()));
  } catch (const QueueFull& e) {
    return from_errors_module("QueueFull")(lenient_text(e.what()));
  } catch (const Error& e) {
    return from_errors_module("Error")(lenient_text(e.what()));
  }
}

void raise_exception(const py::object& exception) {
  PyErr_SetObject(reinterpret_cast<PyObject*>(Py_TYPE(exception.ptr())), exception.ptr());
}

void warn_in_python(const std::string& message, WarningKind kind) {
  const py::gil_scoped_acquire gil;
  from_errors_module("warn")(lenient_text(message), kind == WarningKind::Precision);
}

}  // namespace

py::str lenient_text(std::string_view text) {
  PyObject* decoded =
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "backslashreplace");
  if (decoded == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::str>(decoded);
}

py::object to_python_exception(const std::exception_ptr& error) {
  try {
    return our_exception(error);
  } catch (const py::error_already_set& e) {
    return e.value();
  } catch (const py::builtin_exception& e) {
    e.set_error();
    return py::error_already_set().value();
  } catch (const std::bad_alloc&) {
    return py::handle(PyExc_MemoryError)();
  } catch (const std::exception& e) {
    return py::handle(PyExc_RuntimeError)(lenient_text(e.what()));
  }
}

void set_python_error(const std::exception_ptr& error) noexcept {
  try {
    raise_exception(to_python_exception(error));
  } catch (const std::exception&) {
    PyErr_NoMemory();
  }
}

void bind_errors(py::module_&) {
  py::register_local_exception_translator(
      [](std::exception_ptr error) { raise_exception(our_exception(error)); });
  set_warning_sink(warn_in_python);
}

}  // namespace aneext::bindings
