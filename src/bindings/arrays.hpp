#pragma once

#include <string>

#include "aneext/program.hpp"
#include "bindings/bindings.hpp"
#include "runtime/views.hpp"

// Between NumPy's arrays and ours. Everything here needs the GIL.
namespace aneext::bindings {

/// Reads an array, a `Tensor`, or anything that NumPy makes an array of. The result lives as long
/// as `owner`. An `InputError` starts with `role` and `name`, as in `input "x"`.
runtime::ArrayRef borrow_array(py::handle value, py::object& owner, const char* role,
                               const std::string& name);

/// A new dense array of `dtype` with the elements of `source`.
py::object copy_to_array(const runtime::ArrayRef& source, DType dtype);

py::object numpy_dtype(DType dtype);

/// From anything that `numpy.dtype` takes. Throws `InputError`.
DType dtype_from_python(py::handle dtype);

/// From a sequence of integers, and None for free dimensions. Throws `InputError`, naming `what`.
Shape shape_from_python(py::handle shape, const std::string& what);

/// From a mapping of names to shapes, or None.
Shapes shapes_from_python(py::handle shapes);

/// From "auto", "ane" or "cpu". Throws `InputError`.
Device device_from_python(py::handle device);

/// The UTF-8 of a `str`. Throws `InputError`, naming `what`, for anything else.
std::string text_from_python(py::handle text, const char* what);

/// A copy of a mapping; None is an empty one. Throws `InputError`, naming `what`.
py::dict dict_from_python(py::handle mapping, const char* what);

/// The tensor itself, or one over the memory of an object that has `__dlpack__`.
Tensor tensor_from_dlpack(py::handle source);

}  // namespace aneext::bindings
