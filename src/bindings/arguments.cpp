#include "bindings/arguments.hpp"

#include <string_view>

#include "core/text.hpp"

namespace aneext::bindings {
namespace {

[[noreturn]] void refuse_argument(std::string_view what, const char* expected, py::handle value) {
  PyErr_Clear();
  fail<InputError>(what, " must be ", expected, ", not ", std::string(py::repr(value)));
}

}  // namespace

Shape shape_from_python(py::handle shape, const std::string& what) {
  Shape dims;
  try {
    for (const py::handle dim : shape) {
      dims.push_back(dim.is_none() ? kFreeDim : PyNumber_AsSsize_t(dim.ptr(), PyExc_OverflowError));
      if (PyErr_Occurred() != nullptr) throw py::error_already_set();
    }
  } catch (const py::error_already_set& error) {
    if (!error.matches(PyExc_TypeError) && !error.matches(PyExc_OverflowError)) throw;
    refuse_argument(what, "a sequence of integers", shape);
  }
  return dims;
}

Shapes shapes_from_python(py::handle shapes,
                          const std::function<bool(const std::string&)>& is_input) {
  Shapes result;
  for (const auto& [key, shape] : dict_from_python(shapes, "shapes")) {
    const std::string name = text_from_python(key, "the name of an input");
    // The size of a dimension comes alone.
    const bool is_size =
        !is_input(name) && PyIndex_Check(shape.ptr()) != 0 && PySequence_Check(shape.ptr()) == 0;
    result[name] = shape_from_python(
        is_size ? py::object(py::make_tuple(shape)) : py::reinterpret_borrow<py::object>(shape),
        cat("the shape of ", quote(name)));
  }
  return result;
}

Device device_from_python(py::handle device) {
  for (const Device known : {Device::Auto, Device::Ane, Device::Cpu}) {
    if (py::isinstance<py::str>(device) && device.equal(py::str(device_name(known)))) return known;
  }
  refuse_argument("device", R"("auto", "ane" or "cpu")", device);
}

std::string text_from_python(py::handle text, const char* what) {
  Py_ssize_t size = 0;
  const char* data = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
  if (data == nullptr) refuse_argument(what, "text", text);
  return {data, static_cast<std::size_t>(size)};
}

py::dict dict_from_python(py::handle mapping, const char* what) {
  py::dict copy;
  if (mapping.is_none()) return copy;
  if (!PyDict_Check(mapping.ptr()) && !py::hasattr(mapping, "keys")) {
    fail<InputError>(what, " must be a dict by name, not a ", Py_TYPE(mapping.ptr())->tp_name);
  }
  if (PyDict_Update(copy.ptr(), mapping.ptr()) != 0) throw py::error_already_set();
  return copy;
}

std::uint64_t unsigned_from_python(py::handle value, const char* what, const char* expected,
                                   std::uint64_t most) {
  const auto index = py::reinterpret_steal<py::object>(PyNumber_Index(value.ptr()));
  const std::uint64_t number = index ? PyLong_AsUnsignedLongLong(index.ptr()) : 0;
  if (PyErr_Occurred() != nullptr || number > most) refuse_argument(what, expected, value);
  return number;
}

void* address_from_python(py::handle handle, const char* expected) {
  const std::uint64_t address =
      unsigned_from_python(py::getattr(handle, "value", handle), "handle", expected);
  if (address == 0) refuse_argument("handle", expected, handle);
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<void*>(static_cast<std::uintptr_t>(address));
}

Seconds seconds_from_python(py::handle seconds, const char* what) {
  const double count = PyFloat_AsDouble(seconds.ptr());
  if (PyErr_Occurred() != nullptr) refuse_argument(what, "a number of seconds", seconds);
  return Seconds(count);
}

std::optional<Seconds> timeout_from_python(py::handle timeout) {
  if (timeout.is_none()) return {};
  return seconds_from_python(timeout, "timeout");
}

std::uint64_t event_value_from_python(py::handle value) {
  return unsigned_from_python(value, "an event's value", "an integer from 0 to 2**64 - 1");
}

std::optional<EventPoint> event_point_from_python(py::handle point, const char* what) {
  if (point.is_none()) return {};
  if (!PyTuple_Check(point.ptr()) || PyTuple_GET_SIZE(point.ptr()) != 2 ||
      !py::isinstance<Event>(PyTuple_GET_ITEM(point.ptr(), 0))) {
    refuse_argument(what, "a pair (event, value)", point);
  }
  return EventPoint{py::handle(PyTuple_GET_ITEM(point.ptr(), 0)).cast<Event>(),
                    event_value_from_python(PyTuple_GET_ITEM(point.ptr(), 1))};
}

}  // namespace aneext::bindings
