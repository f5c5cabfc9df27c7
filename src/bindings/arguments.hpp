#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "aneext/event.hpp"
#include "aneext/program.hpp"
#include "bindings/bindings.hpp"

// Python's arguments other than arrays. Each of these needs the GIL, and throws `InputError`,
// naming `what`, for a value of the wrong kind.
namespace aneext::bindings {

/// From a sequence of integers, and None for free dimensions.
Shape shape_from_python(py::handle shape, const std::string& what);

/// From a mapping of names to shapes, or None.
Shapes shapes_from_python(py::handle shapes,
                          const std::function<bool(const std::string&)>& is_input);

template <class Port>
Shapes shapes_from_python(py::handle shapes, const std::vector<Port>& inputs) {
  return shapes_from_python(shapes, [&](const std::string& name) {
    return std::ranges::count(inputs, name, &Port::name) > 0;
  });
}

/// From "auto", "ane" or "cpu".
Device device_from_python(py::handle device);

/// The UTF-8 of a `str`.
std::string text_from_python(py::handle text, const char* what);

/// A copy of a mapping; None is an empty one.
py::dict dict_from_python(py::handle mapping, const char* what);

/// From an integer up to `most`. `expected` completes "`what` must be ...".
std::uint64_t unsigned_from_python(py::handle value, const char* what, const char* expected,
                                   std::uint64_t most = UINT64_MAX);

/// From a `handle` that is not null: an integer, or ctypes' `c_void_p`.
void* address_from_python(py::handle handle, const char* expected);

Seconds seconds_from_python(py::handle seconds, const char* what);

/// None means for ever.
std::optional<Seconds> timeout_from_python(py::handle timeout);

std::uint64_t event_value_from_python(py::handle value);

/// From a pair (event, value), or None.
std::optional<EventPoint> event_point_from_python(py::handle point, const char* what);

}  // namespace aneext::bindings
