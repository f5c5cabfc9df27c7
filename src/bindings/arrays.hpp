#pragma once

#include <string>

#include "aneext/tensor.hpp"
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

/// An array over `source`, which lies in `memory` and is the array's from now on.
py::object adopt_as_array(const runtime::ArrayRef& source,
                          std::shared_ptr<backends::Buffer> memory);

py::object numpy_dtype(DType dtype);

/// From anything that `numpy.dtype` takes. Throws `InputError`.
DType dtype_from_python(py::handle dtype);

/// The tensor itself, or one over the memory of an object that has `__dlpack__`.
Tensor tensor_from_dlpack(py::handle source);

}  // namespace aneext::bindings
