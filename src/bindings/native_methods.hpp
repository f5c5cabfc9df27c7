#pragma once

#include "bindings/bindings.hpp"

// Methods that bypass pybind11's dispatch, which takes longer than a small program does.
namespace aneext::bindings {

[[noreturn]] inline void throw_uninitialized() {
  throw py::type_error("the object was never initialised: its __init__ has not run");
}

/// The C++ object of a method's `self`, whose type Python has checked.
template <class T>
T& native_self(PyObject* self) {
  const auto* instance = reinterpret_cast<py::detail::instance*>(self);
  if (instance->simple_layout && instance->simple_holder_constructed) {
    return *static_cast<T*>(instance->simple_value_holder[0]);
  }
  return py::handle(self).cast<T&>();
}

inline void add_native_method(py::handle type, PyMethodDef& method) {
  PyObject* descriptor = PyDescr_NewMethod(reinterpret_cast<PyTypeObject*>(type.ptr()), &method);
  if (descriptor == nullptr) throw py::error_already_set();
  type.attr(method.ml_name) = py::reinterpret_steal<py::object>(descriptor);
}

}  // namespace aneext::bindings
