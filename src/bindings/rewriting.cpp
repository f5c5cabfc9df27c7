// What Python's graph rewriting needs to know of the core's passes and geometry.

#include <pybind11/stl.h>

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "backends/registry.hpp"
#include "bindings/bindings.hpp"
#include "mil/ops/slice.hpp"
#include "mil/ops/window.hpp"
#include "transforms/specialize.hpp"

namespace aneext::bindings {

void bind_rewriting(py::module_& module) {
  module.def("specialize", [](const mil::Module& source, std::map<std::string, Shape> shapes) {
    const py::gil_scoped_release unlocked;
    transforms::ConstantPool pool(backends::evaluate);
    return mil::Module{
        .functions = {transforms::specialize(source.function(), {std::move(shapes)}, pool)}};
  });
  module.def("window_axes", [](const mil::Op& op) {
    std::vector<std::array<std::int64_t, 7>> rows;
    for (const mil::WindowAxis& axis : mil::window_axes(op)) {
      rows.push_back({axis.input, axis.output, axis.kernel, axis.stride, axis.dilation,
                      axis.pad_before, axis.pad_after});
    }
    return rows;
  });
  module.def("slice_axes", [](const mil::Op& op) {
    std::vector<std::array<std::int64_t, 3>> rows;
    for (const mil::AxisSlice& axis : mil::slice_axes(op)) {
      rows.push_back({axis.begin, axis.stride, axis.count});
    }
    return rows;
  });
}

}  // namespace aneext::bindings
