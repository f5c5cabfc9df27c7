#include "aneext/tensor.hpp"

#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include <algorithm>

#include "backends/convert.hpp"
#include "bindings/arguments.hpp"
#include "bindings/arrays.hpp"
#include "core/dtype.hpp"
#include "core/text.hpp"

namespace aneext::bindings {
namespace {

py::array tensor_as_array(const py::object& self) {
  const auto& tensor = self.cast<const Tensor&>();
  return {py::dtype(numpy_dtype(tensor.dtype())), tensor.shape(), tensor.strides(), tensor.data(),
          self};
}

py::buffer_info tensor_as_buffer(const Tensor& tensor) {
  constexpr std::string_view kFormats = "?bBhHiIeflLd";  // In the order of `DType`.
  return {tensor.data(),
          static_cast<py::ssize_t>(item_size(tensor.dtype())),
          std::string(1, kFormats.at(static_cast<std::size_t>(tensor.dtype()))),
          static_cast<py::ssize_t>(tensor.shape().size()),
          tensor.shape(),
          tensor.strides()};
}

// As NumPy assigns, except that a value that does not fit raises.
void assign_to_tensor(const py::object& self, py::handle key, py::handle value) {
  const auto& tensor = self.cast<const Tensor&>();
  py::object owner;
  const runtime::ArrayRef from = borrow_array(value, owner, "assigning to", "Tensor");
  const runtime::ArrayRef to = runtime::array_of(tensor.view());
  const bool whole = key.ptr() == Py_Ellipsis && std::ranges::equal(from.shape, to.shape);
  if (whole && !runtime::ranges_overlap(from, to)) {
    backends::Conversion(to.shape, from.dtype, from.strides, to.dtype, to.strides,
                         backends::Overflow::Raise)
        .run(from.data, tensor.data());
    return;
  }
  const py::object converted = copy_to_array(from, tensor.dtype());
  try {
    tensor_as_array(self)[key] = converted;
  } catch (const py::error_already_set& error) {
    if (!error.matches(PyExc_ValueError)) throw;
    throw InputError(py::str(error.value()));
  }
}

Tensor tensor_from_surface(py::handle handle, py::handle spec) {
  if (!py::hasattr(spec, "shape") || !py::hasattr(spec, "dtype")) {
    fail<InputError>("spec must be a TensorSpec, not a ", Py_TYPE(spec.ptr())->tp_name);
  }
  TensorSpec layout{.shape = shape_from_python(spec.attr("shape"), "the shape"),
                    .dtype = dtype_from_python(spec.attr("dtype"))};
  const py::object strides = py::getattr(spec, "strides", py::none());
  if (!strides.is_none()) layout.strides = shape_from_python(strides, "the strides");
  return Tensor::from_surface(address_from_python(handle, "the address of an IOSurfaceRef"),
                              layout);
}

}  // namespace

void bind_tensor(py::module_& module) {
  py::class_<Tensor> tensor(module, "Tensor", py::buffer_protocol(),
                            "Memory that a program reads or writes in place. NumPy, DLPack and "
                            "indexing all see it without a copy.");
  tensor.attr("__module__") = "aneext";
  tensor
      .def(py::init([](py::handle shape, py::handle dtype, py::handle device) {
             return Tensor(shape_from_python(shape, "the shape"), dtype_from_python(dtype),
                           device_from_python(device));
           }),
           py::arg("shape"), py::arg("dtype"), py::arg("device") = "auto",
           "Zeros: an IOSurface with padded rows for the engine, dense memory for the CPU.")
      .def_static("from_dlpack", &tensor_from_dlpack, py::arg("x"),
                  "Share the memory of a writable array, such as NumPy's or PyTorch's.")
      .def_static("from_surface", &tensor_from_surface, py::arg("handle"), py::arg("spec"),
                  "Retain the IOSurfaceRef at the address `handle`, laid out as `spec` says.")
      .def_buffer(&tensor_as_buffer)
      .def_property_readonly("shape",
                             [](const Tensor& self) { return py::tuple(py::cast(self.shape())); })
      .def_property_readonly("strides",
                             [](const Tensor& self) { return py::tuple(py::cast(self.strides())); })
      .def_property_readonly("dtype", [](const Tensor& self) { return numpy_dtype(self.dtype()); })
      .def_property_readonly("surface",
                             [](const Tensor& self) -> py::object {
                               if (self.surface() == nullptr) return py::none();
                               return py::int_(reinterpret_cast<std::uintptr_t>(self.surface()));
                             })
      .def("__getitem__",
           [](const py::object& self, py::handle key) -> py::object {
             return tensor_as_array(self)[key];
           })
      .def("__setitem__", &assign_to_tensor)
      .def("__len__", [](const py::object& self) { return py::len(tensor_as_array(self)); })
      .def(
          "__array__",
          [](const py::object& self, py::handle dtype, py::handle copy) {
            const py::module_ numpy = py::module_::import("numpy");
            if (copy.is_none()) return numpy.attr("asarray")(tensor_as_array(self), dtype);
            return numpy.attr("array")(tensor_as_array(self), dtype, py::arg("copy") = copy);
          },
          py::arg("dtype") = py::none(), py::arg("copy") = py::none())
      .def("__dlpack__",
           [](const py::object& self, const py::kwargs& options) {
             return tensor_as_array(self).attr("__dlpack__")(**options);
           })
      .def("__dlpack_device__", [](const Tensor&) { return py::make_tuple(1, 0); })
      .def("__repr__", [](const Tensor& self) {
        return cat("<aneext.Tensor ", self.dtype(), " ", self.shape(),
                   self.surface() != nullptr ? " in a surface>" : ">");
      });
}

}  // namespace aneext::bindings
